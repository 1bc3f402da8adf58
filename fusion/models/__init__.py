"""Networks, as plain `nn.Module`s: an encoder a source, a fusion a scale, a decoder and heads."""
