"""Trains the demo model's draft head, and puts it beside the model."""

from tercet.compiler.draft_head.head_file import save_head
from tercet.compiler.draft_head.pipeline import train_draft_head
from tercet.compiler.pipeline import bundled_head_file, open_model
from tercet.model.provenance import fingerprint

TOKENS = 262_144


def main() -> None:
    model = open_model(None)
    head, path = train_draft_head(model, TOKENS), bundled_head_file(model)
    for old in path.parent.glob("*.head"):
        old.unlink()
    save_head(head, fingerprint(model), path)


if __name__ == "__main__":
    main()
