"""A classifier made from a few photos a class: fit, save, load, predict, export."""
