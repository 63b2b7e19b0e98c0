import numpy as np
import torch

import spec

TINY = spec.Bert(
    vocab_size=40,
    hidden_size=8,
    num_attention_heads=2,
    intermediate_size=12,
    num_hidden_layers=2,
    max_position_embeddings=300,
    initializer_range=0.4,
    hidden_dropout_prob=0,
    attention_probs_dropout_prob=0,
)


def padded_texts(count, width, seed=0, least=1):
    """Synthetic ids. Of each four rows, one is padded on the left and one has holes."""
    rng = np.random.default_rng(seed)
    mask = np.arange(width) < rng.integers(least, width + 1, size=(count, 1))
    mask[1::4] = mask[1::4, ::-1]
    mask[2::4, 1:] &= rng.random(mask[2::4, 1:].shape) < 0.8
    return {
        "input_ids": rng.integers(TINY.vocab_size, size=mask.shape),
        "attention_mask": mask.astype(int),
        "token_type_ids": rng.integers(2, size=mask.shape),
    }


def token_labels(texts, classes, share, seed=0):
    """Labels for a `share` of the real tokens, and for a little of the padding too."""
    rng, mask = np.random.default_rng(seed), texts["attention_mask"]
    counted = rng.random(mask.shape) < np.where(mask, share, share / 20)
    return np.where(counted, rng.integers(classes, size=mask.shape), -100)


def their_model(kind, **settings):
    """One of transformers' classes in `TINY`'s sizes, with every tensor uneven."""
    import transformers

    shared = dict(TINY).keys() & transformers.BertConfig().to_dict().keys()
    settings = {name: getattr(TINY, name) for name in shared} | settings
    config = transformers.BertConfig(**settings, attn_implementation="eager")
    model, generator = getattr(transformers, kind)(config), torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5, generator=generator)
    return model.eval()
