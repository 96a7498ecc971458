"""Real architectures with their arguments: tiny ones with random weights, or the trained ones."""

import torch
import transformers as hf


def _model(kind, name, is_trained, **tiny):
    torch.manual_seed(0)
    model = kind.from_pretrained(name) if is_trained else kind(kind.config_class(**tiny))
    return model.float().eval()


def resnet(is_trained):
    tiny = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}
    model = _model(hf.ResNetForImageClassification, "microsoft/resnet-50", is_trained, **tiny)
    return model, (torch.randn(1, 3, 64, 64),), {}


def dinov2(is_trained):
    tiny = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 56}
    model = _model(hf.Dinov2Model, "facebook/dinov2-small", is_trained, **tiny)
    return model, (torch.randn(1, 3, 42, 42),), {}


def whisper(is_trained):
    tiny = {"d_model": 24, "encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 10}
    tiny |= {"encoder_ffn_dim": 32, "num_mel_bins": 8}
    model = _model(hf.WhisperModel, "openai/whisper-tiny", is_trained, **tiny)
    frames = 2 * model.config.max_source_positions
    return model.encoder, (torch.randn(1, model.config.num_mel_bins, frames) / 2,), {}


def distilgpt2(is_trained):
    tiny = {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 50}
    model = _model(hf.GPT2LMHeadModel, "distilbert/distilgpt2", is_trained, **tiny)
    return model, (torch.randint(model.config.vocab_size, (1, 7)),), {}


def smollm2(is_trained):
    tiny = {"hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 32, "vocab_size": 50}
    tiny |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    model = _model(hf.LlamaForCausalLM, "HuggingFaceTB/SmolLM2-135M", is_trained, **tiny)
    tokens = torch.randint(model.config.vocab_size, (1, 7))
    with torch.no_grad():
        cache = model(tokens[:, :5]).past_key_values
    return model, (tokens[:, 5:],), {"past_key_values": cache}


def lstm(is_large):
    torch.manual_seed(0)
    size, layers, steps = (64, 2, 8) if is_large else (8, 1, 3)
    return torch.nn.LSTM(size, size, layers).eval(), (torch.randn(steps, 2, size),), {}


ALL = {one.__name__: one for one in (resnet, dinov2, whisper, distilgpt2, smollm2, lstm)}
