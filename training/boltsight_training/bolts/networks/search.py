"""The search network: fully convolutional, from a height image to an answer for every fourth pixel."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from boltsight.bolts.propose.channels import CHANNELS
from boltsight.bolts.propose.search import GRAIN

# A rare event's logit, and the logarithm of a middling radius in pixels.
_START = (-4.0, 0.0, 0.5, 0.5, 2.0, 0.0, 0.0)


def _convolution(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class SearchNetwork(nn.Module):
    """`center` is the logit that a fastener's middle lies in a cell, and `front` that the image shows a front.

    `pose` is that middle's place within the cell, the logarithm of the radius in pixels, and the axis's x and y.
    """

    #: The last axes of its input and outputs may be shorter than its examples', in steps of so many pixels.
    free_axes, grain = ("rows", "columns"), GRAIN

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(_convolution(CHANNELS, 16, 2), _convolution(16, 32, 2), _convolution(32, 32))
        self.down = _convolution(32, 48, 2)
        self.wide = nn.ModuleList([_convolution(48, 48), _convolution(48, 48, dilation=2)])
        self.up, self.joined = nn.Conv2d(48, 4 * 32, 1), _convolution(32, 32)
        self.out = nn.Conv2d(32, len(_START), 1)
        self.out.bias = nn.Parameter(torch.tensor(_START))

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        fine = self.fine(image.contiguous(memory_format=torch.channels_last) if self.training else image)
        coarse = self.down(fine)
        for layer in self.wide:
            coarse = coarse + layer(coarse)
        out = self.out(self.joined(fine + functional.pixel_shuffle(self.up(coarse), 2)))
        return {"center": out[:, 0], "front": out[:, 1], "pose": out[:, 2:]}
