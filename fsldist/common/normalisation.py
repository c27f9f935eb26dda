"""ImageNet's channel statistics, by which every backbone's input is normalised."""

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
