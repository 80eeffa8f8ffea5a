"""Other libraries' models, as they come, against float64. A test is skipped without its library.

These are the models in docs/compile.md. Most have fewer or narrower layers than the published ones.
"""

import pytest
import torch
from backend_support import assert_as_accurate_as_pytorch, assert_whole
from torch import nn

pytestmark = pytest.mark.slow


def images(side=64):
    return (torch.randn(4, 3, side, side),)


def vision(name, side=64, **options):
    def make(library):
        return getattr(library.models, name)(**options), images(side)

    return "torchvision", make


def timm(name, side=64, **options):
    return "timm", lambda library: (library.create_model(name, **options), images(side))


class Picked(nn.Module):
    """What `pick` takes from a model that returns an object."""

    def __init__(self, model, pick):
        super().__init__()
        self.model, self.pick = model, pick

    def forward(self, *inputs):
        return self.pick(self.model, *inputs)


def whisper(library):
    sizes = {"d_model": 64, "encoder_layers": 2, "encoder_attention_heads": 2}
    config = library.WhisperConfig(encoder_ffn_dim=128, max_source_positions=50, **sizes)
    model = library.models.whisper.modeling_whisper.WhisperEncoder(config)
    return Picked(model, lambda it, x: it(x)[0]), (torch.randn(2, 80, 100),)


def wav2vec(library):
    config = library.Wav2Vec2Config(conv_dim=(32,) * 7, hidden_size=64)
    own = library.models.wav2vec2.modeling_wav2vec2
    parts = own.Wav2Vec2FeatureEncoder, own.Wav2Vec2FeatureProjection
    model = nn.ModuleList(it(config) for it in (*parts, own.Wav2Vec2PositionalConvEmbedding))

    def front(it, x):
        return it[2](it[1](it[0](x).transpose(1, 2))[0])

    return Picked(model, front), (torch.randn(2, 4000),)


def diffusion(library):
    blocks = {
        "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
        "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
    }
    model = library.UNet2DModel(block_out_channels=(32, 64), layers_per_block=1, **blocks)
    return Picked(model, lambda it, x, t: it(x, t).sample), (*images(16), torch.randint(50, (4,)))


def autoencoder(library):
    blocks = {
        "down_block_types": ("DownEncoderBlock2D",) * 2,
        "up_block_types": ("UpDecoderBlock2D",) * 2,
    }

    def both_terms(it, x):
        posterior = it.encode(x).latent_dist
        return it.decode(posterior.sample()).sample, posterior.kl()

    model = library.AutoencoderKL(block_out_channels=(32, 32), **blocks)
    return Picked(model, both_terms), images(16)


def unet(dims):
    def make(library):
        model = library.networks.nets.UNet(dims, 1, 3, (8, 16, 32), (2, 2), num_res_units=2)
        return model, (torch.randn(2, 1, *[16] * dims),)

    return "monai", make


MODELS = {
    "resnet18": vision("resnet18"),
    "regnet": vision("regnet_y_400mf"),
    "efficientnet": vision("efficientnet_b0"),
    "convnext": vision("convnext_tiny", 32),
    "mobilenet-v2": vision("mobilenet_v2", width_mult=0.35),
    "mobilenet-v3": vision("mobilenet_v3_small"),
    "shufflenet": vision("shufflenet_v2_x0_5"),
    "densenet": vision("DenseNet", block_config=(2, 3, 3, 2), drop_rate=0.1),
    "squeezenet": vision("squeezenet1_1"),
    "swin": vision(
        "SwinTransformer",
        40,
        patch_size=[4, 4],
        embed_dim=32,
        depths=[2, 2],
        num_heads=[2, 4],
        window_size=[4, 4],
    ),
    "mobilevit": timm("mobilevit_xxs"),
    "ghostnet": timm("ghostnet_050"),
    "nfnet": timm("test_nfnet"),
    "edgenext": timm("edgenext_xx_small", drop_path_rate=0.1),
    "vit": timm("test_vit", img_size=64, drop_path_rate=0.1),
    "unet-2d": unet(2),
    "unet-3d": unet(3),
    "diffusion": ("diffusers", diffusion),
    "autoencoder": ("diffusers", autoencoder),
    "whisper": ("transformers", whisper),
    "wav2vec": ("transformers", wav2vec),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_compiles_whole_and_agrees_with_float64(name):
    library, make = MODELS[name]
    model, inputs = make(pytest.importorskip(library))
    assert_as_accurate_as_pytorch(model.train(), *inputs)
    assert_whole()
