"""What a conversation costs when SmolLM2's context is all but full.

    python benchmarks/chat.py

The first turn is as much of Tiny Shakespeare as fits, so its wait is what every turn would cost
with no cache kept between turns. Memory is resident memory. It needs Linux or macOS.
"""

import time

import memory
import torch

from utils import load_pretrained
from utils.data.downloads import SHAKESPEARE, fetch
from utils.inference.conversation import Conversation


def seconds_to_reply(conversation: Conversation, question: str) -> float:
    start = time.process_time()
    assert not conversation.ask(question)
    list(conversation.reply())
    return time.process_time() - start


def main() -> None:
    torch.set_num_threads(1)
    model, tokenizer = load_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    loaded = memory.peak() / 1e6
    conversation = Conversation(model, tokenizer, None, max_new_tokens=1, temperature=0)
    play = tokenizer.encode(fetch(SHAKESPEARE).read_text()[:40_000])[:8100]
    first = seconds_to_reply(conversation, tokenizer.decode(play))
    second = seconds_to_reply(conversation, "Who speaks first in that play?")
    print(f"CPU seconds to the first token, after a turn of {len(play):,} tokens: {first:.1f}")
    print(f"After one more, short turn: {second:.2f}, or 1/{first / second:.0f} of that")
    print(f"Peak MB: {loaded:,.0f} once loaded, and {memory.peak() / 1e6:,.0f} at the end")


if __name__ == "__main__":
    main()
