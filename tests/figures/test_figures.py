import torch
from torch import nn

from fsldist.figures import reconstruction
from fsldist.figures.gradcam import class_activation


def test_grad_cam_lights_up_where_the_class_is():
    prototypes, maps = torch.eye(3), torch.zeros(2, 3, 4, 4)
    maps[:, 2] = 0.5
    maps[:, 0, 1, 2] = maps[:, 1, 3, 0] = 4
    heat = class_activation(maps, prototypes, torch.tensor([0, 1]))
    assert heat.nonzero().tolist() == [[0, 1, 2], [1, 3, 0]]


def test_a_reconstruction_recovers_what_the_features_keep_of_each_image(monkeypatch):
    monkeypatch.setattr(reconstruction, "STEPS", 60)
    images = torch.tensor([[200.0, 30, 30], [30, 30, 200]])[:, None, None].expand(2, 16, 16, 3)
    drawn, error = reconstruction.rebuilt(nn.Identity(), images, "")
    assert error < 0.01
    assert (drawn - images).abs().mean() < 10
