import timm
import torch

from benchmarks.paper.backbone import resnet18_for_32_pixels


def test_rearranged_network_takes_the_same_training_step(monkeypatch):
    def make_plain(*args, create=timm.create_model, **kwargs):
        torch.manual_seed(0)
        # Residual branches start at zero otherwise, and would hide their convolutions.
        narrow = {"channels": (4, 8, 12, 16), "num_classes": 0}
        return create("resnet18", zero_init_last=False, **narrow).double()

    monkeypatch.setattr(timm, "create_model", make_plain)
    networks = make_plain(), resnet18_for_32_pixels()
    images = torch.randn(8, 3, 32, 32, dtype=torch.float64)
    before = networks[0](images).detach()
    torch.testing.assert_close(networks[1](images), before)
    for network in networks:
        network(images).square().mean().backward()
        torch.optim.SGD(network.parameters(), lr=0.1, weight_decay=0.01).step()

    gradients_of_sum = [network.conv1.weight.grad * before.numel() for network in networks]
    torch.testing.assert_close(*gradients_of_sum)
    plain, rearranged = (network(images) for network in networks)
    assert not torch.allclose(plain, before, atol=0.01)
    torch.testing.assert_close(rearranged, plain)
