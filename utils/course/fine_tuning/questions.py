"""The questions of the lab on fine-tuning."""

from utils.checker.question import Option, Question

BASE_REPLY = Question(
    "tuning_base_reply",
    "A model has been trained only to predict web pages and code. It is given the text `Name the "
    "capital of Peru.` and room for twenty tokens. What does it write?",
    [
        Option(
            "The one word that was asked for, and then it stops",
            "That is what an assistant does. How many documents consist of a question and one "
            "word?",
            "already_an_assistant",
        ),
        Option(
            "More of a page on which that sentence might stand",
            "The page may well hold an answer. See whether it ends there.",
        ),
        Option(
            "Nonsense, since it has never been given an order",
            "Its training text is full of quizzes and exercises. Look at how fluent it is.",
            "orders_are_foreign",
        ),
    ],
    prediction=True,
)

WITHOUT_THE_MASK = Question(
    "tuning_without_the_mask",
    "You fine-tune on short answers to longer questions, and count the loss at every token of "
    "each example, the question's too. What changes?",
    [
        Option(
            "Most of the effort goes into guessing the questions",
            "They have most of the tokens, and nobody can predict which words a user will pick. "
            "The answers are still learned, with a small share of each gradient.",
        ),
        Option(
            "The model can see each answer before it predicts it",
            "The causal mask prevents that, and it is still in place. What does this other mask "
            "choose?",
            "confused_with_causal",
        ),
        Option(
            "The answers no longer depend on their questions",
            "Attention reads the question whether or not its tokens count in the loss. Which "
            "predictions have been added?",
            "mask_steers_attention",
        ),
    ],
)

ADAPTER_SIZE = Question(
    "tuning_adapter_size",
    "A frozen layer turns {d_in} features into {d_out}. It gets an adapter of rank {rank}. How "
    "many weights are trained?",
    [
        Option(
            lambda d_in, d_out, rank: rank * (d_in + d_out),
            "One factor has {rank} rows of {d_in}, and the other {d_out} rows of {rank}.",
        ),
        Option(
            lambda d_in, d_out: d_in * d_out,
            "That is the size of the two factors' product, which is never stored. What is?",
            "the_product",
        ),
        Option(
            lambda d_in, rank: rank * d_in,
            "That brings a vector down to {rank} numbers. What takes it up again?",
            "one_factor",
        ),
        Option(
            lambda d_in, rank: 2 * rank * d_in,
            "That would be right for a square layer. How many features come out of this one?",
            "square_layer",
        ),
    ],
    numbers={"d_in": (576, 768, 960), "d_out": (192, 320, 1536), "rank": (8, 4, 16)},
)

ZERO_START = Question(
    "tuning_zero_start",
    "An adapter's factor `a` starts at random, and `b` at zero. In the very first step of "
    "training, which of the two gets a gradient that is not zero?",
    [
        Option(
            "Only `a`, since a matrix of zeros cannot learn",
            "A weight's gradient depends on what flows in and what flows back, and not on its "
            "own value. Look at which column is 0.",
            "zeros_cannot_learn",
        ),
        Option(
            "Both, since the loss depends on both of them",
            "Would a small change in `a` alter the output, while `b` is zero?",
            "both_matter",
        ),
        Option(
            "Only `b`, since each one's passes through the other",
            "See what that means for the start in which both are zero.",
        ),
    ],
    prediction=True,
)

OPPOSITE = Question(
    "tuning_opposite",
    "A model has been tuned to give the larger of two numbers, in many wordings. Now the word "
    "`larger` is replaced by `smaller`. How often is it right?",
    [
        Option(
            "Nearly always: it knows what the word means",
            "It may know the word. Did any training example depend on reading it?",
            "follows_any_instruction",
        ),
        Option(
            "Hardly ever: it gives the larger one anyway",
            "Two numbers always meant that answer. Look at the last column.",
        ),
        Option(
            "Half of the time: it is reduced to guessing",
            "Guessing would need it to notice that something has changed. Compare its score with "
            "a coin's.",
            "guesses",
        ),
    ],
    prediction=True,
)
