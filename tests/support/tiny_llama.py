"""The model that the programs of tests/frameworks train."""

from transformers import LlamaConfig, LlamaForCausalLM


def tiny_llama(**options):
    config = LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=2,
        num_attention_heads=2,
        **options,
    )
    return LlamaForCausalLM(config)
