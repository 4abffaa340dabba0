"""Every kind of tokenizer file, folded into one tokenizer.json."""
