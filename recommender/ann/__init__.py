"""Approximate nearest-neighbour search: IVF with quantized codes and exact re-ranking."""
