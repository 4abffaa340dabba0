"""A small recurrent network that guesses the next few tokens. See docs/draft-head.md."""
