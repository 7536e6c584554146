"""The questions of the lab from a blank page."""

from math import log

from utils.checker.question import Option, Question

KEY_MATRIX = Question(
    "llama_key_matrix",
    "A model has a width of {d}, with {heads} query heads and {shared} heads of keys and values. "
    "PyTorch stores a layer's matrix as (outputs, inputs). What is the shape of `k_proj.weight`?",
    [
        Option(
            lambda d, heads, shared: (d // heads * shared, d),
            "It reads the whole stream, and makes {shared} heads, each as wide as a query head.",
        ),
        Option(
            lambda d: (d, d),
            "That is `q_proj`. How many heads of keys have to be made?",
            "no_sharing",
        ),
        Option(
            lambda d, heads: (d // heads, d),
            "That makes a single head of keys. How many groups are there?",
            "one_head",
        ),
        Option(
            lambda d, heads, shared: (d, d // heads * shared),
            "Which side of this matrix reads the stream, and which side comes first?",
            "transposed",
        ),
        Option(
            lambda d, heads, shared: (d // heads * shared,) * 2,
            "Fewer keys are made, but from how many of the stream's features?",
            "narrow_input",
        ),
    ],
    numbers={"d": (768, 384, 960, 1536), "heads": (12, 24), "shared": (4, 2, 3, 6)},
)

WIDE_START = Question(
    "llama_wide_start",
    "A Llama's token table is also its head. Suppose that the table keeps PyTorch's own start, a "
    "spread of 1, and the other matrices start small. Which next token does the untrained model "
    "favour?",
    [
        Option(
            "None: random weights give each about the same chance",
            "That needs logits that are all near 0. Look at how large these are.",
            "random_is_uniform",
        ),
        Option(
            "The one that it has just read",
            "The small layers add little, so the stream still holds that token's row when it is "
            "compared with every row.",
        ),
        Option(
            "The same one everywhere, whose row is longest",
            "The rows are all about as long. Think of which row points the way the stream does.",
            "longest_row",
        ),
    ],
    prediction=True,
)

BITS = Question(
    "llama_bits",
    "A model's loss is {loss} nats a token, on a text whose tokens are {length} bytes long on "
    "average. How many bits a byte is that, to two decimal places?",
    [
        Option(
            lambda loss, length: loss / length / log(2),
            "Each byte takes its share of a token's surprise, and a nat is 1 / ln 2 bits.",
        ),
        Option(
            lambda loss, length: loss / length,
            "That is in nats a byte. How many bits is a nat?",
            "nats",
        ),
        Option(
            lambda loss, length: loss / length * log(2),
            "A fair coin is 1 bit, and 0.69 nats. Which unit gives the larger number?",
            "converted_backwards",
        ),
        Option(
            lambda loss: loss / log(2),
            "That is in bits a token. How many bytes share that cost?",
            "per_token",
        ),
    ],
    numbers={"loss": (3.6, 2.8, 4.2, 4.8), "length": (2.4, 3, 3.5, 4)},
    within=0.01,
)

WHAT_HELPS = Question(
    "llama_what_helps",
    "Three models get equal arithmetic: the lessons' design on characters, the same on byte "
    "pairs, and a Llama on byte pairs. Which change will save more bits a byte?",
    [
        Option(
            "From characters to byte pairs",
            "Look at the gap between the first two, and at how much text each gets through.",
        ),
        Option(
            "From the lessons' design to Llama's",
            "Hold the gap between the last two against the gap between the first two.",
            "the_design",
        ),
        Option(
            "Neither: equal arithmetic gives equal scores",
            "Arithmetic can be spent well or badly. See whether the three end together.",
            "only_compute",
        ),
    ],
    prediction=True,
)

WHAT_A_FOLDER_HOLDS = Question(
    "llama_folder",
    "You change your Llama so that its rotation pairs neighbouring features, and train it afresh. "
    "You write its weights and config into a model's folder by hand. What does another program "
    "do with them?",
    [
        Option(
            "It refuses them, because they do not fit its layers",
            "Loading compares names and shapes. Which of those has your change touched?",
            "loading_checks_code",
        ),
        Option(
            "It gives your logits, as the weights carry the change",
            "The weights were trained to suit your rotation. Whose rotation runs now?",
            "weights_hold_code",
        ),
        Option(
            "It opens them, and predicts worse than yours does",
            "It runs its own code on weights that learned other pairs. Only comparing logits "
            "shows that, which is why `save_pretrained` does.",
        ),
    ],
)
