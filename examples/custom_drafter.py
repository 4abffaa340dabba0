"""Your own drafter. It guesses from a text that the answer should resemble, such as a first draft.

Good guesses save passes, and bad ones cannot change the output.
"""

from tercet.host import Guess, load


class FromReference:
    def __init__(self, reference):
        self.reference = reference
        self.accepted = 0

    def propose(self, tokens, limit):
        """A chain of what follows the longest match of the latest tokens in the reference."""
        for length in (4, 3, 2, 1):
            for end in range(length, len(self.reference)):
                if self.reference[end - length : end] == list(tokens[-length:]):
                    chain = self.reference[end : end + limit]
                    return [Guess(token, k - 1 if k else None) for k, token in enumerate(chain)]
        return []

    def observe(self, verdict):
        self.accepted += len(verdict.new_tokens) - 1


if __name__ == "__main__":
    with load(backend="golden", draft=None) as model:
        plain = model.generate("ROMEO:", max_new=40)

    # A first draft with every seventh token missing.
    drafter = FromReference([token for k, token in enumerate(plain.tokens) if k % 7 != 6])
    with load(backend="golden", draft=drafter) as model:
        drafted = model.generate("ROMEO:", max_new=40)

    assert drafted.tokens == plain.tokens
    print(drafted.text)
    print(f"{drafter.accepted} guesses accepted: {drafted.passes} passes, not {plain.passes}")
