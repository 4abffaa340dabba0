"""Hugging Face folders, as transformers reads them."""
