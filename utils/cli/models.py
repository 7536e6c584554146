"""The commands that train a model or run one."""

import sys
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from utils.classroom.wording import count
from utils.cli.options import Device, File
from utils.files import typed_path

Bits = Annotated[
    int | None,
    Option(metavar="8|4", help="Round a pretrained model's weights, to save memory and time."),
]
Drafts = Annotated[
    bool, Option("--drafts", help="The same text, sooner wherever it repeats what went before.")
]


def train(
    context: typer.Context,
    out: Annotated[Path, File(help="Where to save the model.")],
    text: Annotated[
        Path | None,
        File(help="Your own UTF-8 text, up to 100 MB, in place of Shakespeare."),
    ] = None,
    preset: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="sprint, standard (the default), long, plain, lesson or translation.",
        ),
    ] = None,
    vocab: Annotated[
        int | None,
        Option(metavar="N", help="Learn N byte-pair tokens, in place of characters."),
    ] = None,
    seconds: Annotated[float | None, Option(help="Train for this long.")] = None,
    steps: Annotated[int | None, Option(help="Train for this many steps.")] = None,
    seed: Annotated[int | None, Option(help="Decides the first weights and the batches.")] = None,
    device: Device = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run saved at --out.")] = False,
) -> None:
    """Train a model. Ctrl-C saves it, and --resume goes on."""
    from utils.training import presets
    from utils.training.team import ALONE
    from utils.translation import job

    try:
        run = presets.train(
            out,
            text=text,
            preset=preset,
            steps=steps,
            seconds=seconds,
            seed=seed,
            vocab=vocab,
            device=device,
            resume=resume,
            presets=presets.PRESETS | job.PRESETS,
            team=context.obj or ALONE,
        )
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped before training began.", file=sys.stderr)
        raise typer.Exit(130) from None
    print(
        f"Saved {out}: validation loss {run.validation_loss:.4f} "
        f"after {count(run.step, 'step')} in {run.elapsed:.0f} s."
        + (f" That is {run.bits_per_byte:.3f} bits a byte." if run.bits_per_byte else "")
    )


def generate(
    prompt: Annotated[str, Option(help="The text to continue.")],
    model: Annotated[
        str | None,
        Option(
            metavar="FILE_OR_HUB_NAME",
            help="A checkpoint, a name such as openai-community/gpt2, or such a model's folder.",
        ),
    ] = None,
    chat: Annotated[
        bool, Option("--chat", help="Put the prompt as a question to an instruction-tuned model.")
    ] = False,
    tokens: Annotated[int, Option(help="How many tokens to write, at most.")] = 500,
    temperature: Annotated[float, Option(help="0 is greedy; higher is bolder.")] = 0.8,
    top_k: Annotated[int | None, Option(help="Sample from the K likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, Option(help="Sample from the likeliest tokens that add up to P.")
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, max=2**32 - 1, help="Makes the text repeatable.")
    ] = None,
    device: Device = None,
    bits: Bits = None,
    drafts: Drafts = False,
) -> None:
    """Continue a prompt with a trained model."""
    import torch

    from utils.devices import gpu_failures_explained
    from utils.inference.generation import stream_text, without_leading_space

    place = _place_for(bits, device)
    writer, tokenizer = _open_writer(model, bits)
    if chat:
        if not hasattr(tokenizer, "chat"):
            raise ValueError("A checkpoint of this course has no chat format: leave --chat out.")
        prompt = tokenizer.chat(prompt)
    elif getattr(tokenizer, "chat_template", None):
        print("To ask this model a question, add --chat.", file=sys.stderr)
    seed = torch.seed() if seed is None else seed
    with gpu_failures_explained():
        request = prompt, tokens, temperature, top_k, top_p
        pieces = stream_text(writer.to(place), tokenizer, *request, seed=seed, drafts=drafts)
        if chat:
            # The first piece is the prompt, wrapped in chat markup, and is not shown.
            next(pieces)
            pieces = without_leading_space(pieces)
        for text in pieces:
            print(text, end="", flush=True)
    print()


def _place_for(bits: int | None, device: str | None) -> Any:
    from utils.devices import pick_device

    if bits is None:
        return pick_device(device)
    if bits not in (8, 4):
        raise ValueError(f"--bits must be 8 or 4, not {bits}.")
    if device not in (None, "cpu"):
        raise ValueError(f"--bits runs on the CPU only: leave out either it or --device {device}.")
    return pick_device("cpu")


def _open_writer(model: str | None, bits: int | None) -> tuple[Any, Any]:
    """Open a checkpoint, a pretrained model's folder or a model on the hub."""
    from utils.checkpoints import SHAKESPEARE_MODEL, load_checkpoint

    path = typed_path(model) if model else SHAKESPEARE_MODEL
    if model and not path.is_file():
        from utils.pretrained import MODELS, ModelUnavailable, load_pretrained
        from utils.pretrained.hub import is_hub_name

        if path.is_dir() or is_hub_name(model):
            try:
                return load_pretrained(model, "decoder-only", bits=bits)
            except ModelUnavailable as error:
                # A mistyped path looks like a hub name, so the message covers both.
                raise OSError(f"There is no checkpoint file at {model}. {error}") from None
        for name in MODELS:
            if name.endswith(f"/{model}"):
                raise OSError(f"There is no checkpoint file at {model}: did you mean {name}?")
    opened = load_checkpoint(path, "decoder-only")
    if bits:
        raise ValueError("--bits is for a pretrained model, not for a checkpoint: leave it out.")
    return opened


def chat(
    model: Annotated[
        str,
        Option(
            metavar="NAME_OR_DIR",
            help="An instruction-tuned model on the hub, or a folder from course finetune.",
        ),
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    system: Annotated[
        str | None, Option(metavar="TEXT", help="Standing instructions, which are never dropped.")
    ] = None,
    tokens: Annotated[int, Option(min=1, help="How many tokens a reply has, at most.")] = 500,
    temperature: Annotated[float, Option(help="0 is greedy; higher is bolder.")] = 0.3,
    seed: Annotated[
        int | None, Option(min=0, max=2**32 - 1, help="Makes the replies repeatable.")
    ] = None,
    device: Device = None,
    bits: Bits = None,
    drafts: Drafts = False,
) -> None:
    """Hold a conversation: a turn a line, typed or piped in.

    Ctrl-C stops a reply, and Ctrl-D ends the conversation.
    """
    import torch

    from utils.cli.chatting import as_text, open_talker, talk
    from utils.devices import gpu_failures_explained
    from utils.inference.conversation import Conversation
    from utils.inference.generation import check_sampling

    if sys.stdin is None:
        raise ValueError("There is no standard input to read the turns from: pipe them in.")
    check_sampling(temperature, None, None)
    place, seed = _place_for(bits, device), torch.seed() if seed is None else seed
    system = system and as_text(system, "The system message")
    talker, tokenizer = open_talker(model, bits)
    with gpu_failures_explained():
        settings = system, tokens, temperature, seed, drafts
        status = talk(Conversation(talker.to(place), tokenizer, *settings))
    raise typer.Exit(status)


def translate(
    text: Annotated[
        str | None, Argument(help="English, a sentence a line. Left out: standard input.")
    ] = None,
    model: Annotated[Path | None, File(help="A checkpoint, in place of the course's own.")] = None,
    beam: Annotated[int, Option(help="How many translations to weigh at once; 1 is greedy.")] = 4,
    device: Device = None,
) -> None:
    """Translate English into French, line for line.

    The course's model learned from picture captions, and is poor at anything else.
    """
    from utils import translation
    from utils.checkpoints import load_checkpoint
    from utils.devices import gpu_failures_explained, pick_device

    place = pick_device(device)
    path = model or translation.TRANSLATOR_MODEL
    translator, tokenizer = load_checkpoint(path, "encoder-decoder")
    if text is None and sys.stdin is None:
        raise ValueError("There is no standard input: give the English as TEXT.")
    if text is None and sys.stdin.isatty():
        print("Type a sentence a line, then Ctrl-D (Windows: Ctrl-Z, Enter).", file=sys.stderr)
    stream = sys.stdin.buffer if text is None else BytesIO(text.encode(errors="surrogateescape"))
    english = translation.read_lines(stream)
    with gpu_failures_explained():
        for line in translation.translate(translator.to(place), tokenizer, english, beam):
            print(line, flush=True)  # so that Typer sees a closed pipe, and ends quietly


COMMANDS = (train, generate, chat, translate)
