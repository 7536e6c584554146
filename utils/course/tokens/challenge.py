"""The challenge of lesson 6.2: an embedding table made by counting."""

from utils.checker.editing import Edit
from utils.checker.exercise import Case, Exercise, Mistake
from utils.course.tokens.references import neighbour_vectors

_LINE = list(b"to be or not to be, that is the question")

NEIGHBOUR_VECTORS = Exercise(
    id="neighbour_vectors",
    reference=neighbour_vectors,
    cases=lambda: [
        Case("two tokens", ids=[0, 1, 0, 1, 1], vocab_size=2),
        Case("three tokens", ids=[0, 1, 2, 0, 1, 0, 2, 2], vocab_size=3),
        Case("a token that never occurs", ids=[2, 0, 2, 2, 0, 0, 2], vocab_size=3),
        Case("tokens that only begin or end the text", ids=[3, 1, 1, 0, 1, 0, 2], vocab_size=5),
        Case("a single pair, which is just what chance expects", ids=[3, 1], vocab_size=4),
        Case("the bytes of a line", ids=_LINE, vocab_size=120),
        Case("a long text, with merged tokens", ids=[*_LINE, 257, 116] * 30, vocab_size=259),
    ],
    challenge=True,
    hints=(
        "Start with a square table of counts, with a row for the first token of a pair and a "
        "column for the second. Where in it are the totals that chance needs?",
        "The expected counts are a column of row totals times a row of column totals, over the "
        "grand total. A token's vector is then its row of the affinities, followed by its column.",
        "`torch.where(counts > expected, (counts / expected).log(), 0.0)` has no NaN in it. Join "
        "that table and its transpose with `torch.cat(..., dim=1)`, and use `F.normalize`.",
    ),
    mistakes=[
        Mistake(
            "negative_affinities_kept",
            "A pair that occurs, but less often than chance expects, gets a negative number from "
            "you. What does the task give it?",
            Edit(affinities=Edit("counts > expected", "counts > 0")),
        ),
        Mistake(
            "tokens_for_pairs",
            "You expect every pair a little too seldom, as if the text had one pair more than it "
            "has. How many pairs do five tokens make?",
            Edit(affinities=Edit("counts.sum()", "len(ids)")),
        ),
        Mistake(
            "halves_swapped",
            "Your vectors hold the right numbers, with their two halves exchanged. Which comes "
            "first: what follows a token, or what goes before it?",
            Edit("[table, table.T]", "[table.T, table]"),
        ),
        Mistake(
            "nan_for_an_empty_row",
            "You get NaN for a token that takes part in few pairs, or none. Two divisions can "
            "then be 0 / 0: a count by its expected count, and a row by its length. Are both safe?",
            Edit("F.normalize(vectors, dim=1)", "vectors / vectors.norm(dim=1, keepdim=True)"),
        ),
    ],
)
