"""The untrained networks among the workloads, in PyTorch."""

import torch
from torch import Tensor, nn


def calibrated(network: nn.Module, data: Tensor) -> nn.Module:
    """Random BatchNorm parameters and measured statistics give activations a realistic range."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = None
            nn.init.uniform_(layer.weight, 0.6, 1.4)
            nn.init.normal_(layer.bias, 0.3, 0.3)
        elif isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    with torch.no_grad():
        network.train()(data)
    return network.eval()


def wide_mlp() -> nn.Module:
    network = nn.Sequential()
    for width in 64, 256, 256:
        network.extend([nn.Linear(width, 256), nn.BatchNorm1d(256), nn.ReLU()])
    return network.append(nn.Linear(256, 10))


def mobilenet_v1() -> nn.Module:
    layers, channels = [_convolution(3, 32, 3, stride=2)], 32
    for results in 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024:
        stride = 2 if results > max(channels, 64) else 1
        layers += [_convolution(channels, channels, 3, stride, channels), _convolution(channels, results, 1)]
        channels = results
    return nn.Sequential(*layers, *_head(channels), nn.Softmax(dim=1))


def mobilenet_v2() -> nn.Module:
    layers, channels = [_convolution(3, 32, 3, stride=2, activation=nn.ReLU6)], 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for results, repeats, first_stride in stages:
        for stride in first_stride, *[1] * (repeats - 1):
            wide = channels if results == 16 else 6 * channels
            block = nn.Sequential(
                *([_convolution(channels, wide, 1, activation=nn.ReLU6)] if wide != channels else []),
                _convolution(wide, wide, 3, stride, groups=wide, activation=nn.ReLU6),
                _convolution(wide, results, 1, activation=nn.Identity),
            )
            layers.append(_Residual(block) if channels == results else block)
            channels = results
    return nn.Sequential(*layers, _convolution(channels, 1280, 1, activation=nn.ReLU6), *_head(1280))


def _convolution(
    channels: int,
    results: int,
    window: int,
    stride: int = 1,
    groups: int = 1,
    activation: type[nn.Module] = nn.ReLU,
) -> nn.Module:
    convolution = nn.Conv2d(channels, results, window, stride, window // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(results), activation())


def _head(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]


class _Residual(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + x
