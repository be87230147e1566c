"""The peer of benchmarks/build.py: the same two arms through datatrove, in its own environment."""

import argparse
import re

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.tokens import DocumentTokenizer

NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")


def _written(match: re.Match[str]) -> str:
    count = ".".join(str(len(run)) for run in match[0].split("."))
    return f"<sn>{count}<mn>{match[0]}<en>"


def rewrite(documents, rank: int = 0, world_size: int = 1):
    for document in documents:
        document.text = NUMBER.sub(_written, document.text)
        yield document


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("source", "tokenizers", "eos", "out"):
        parser.add_argument(name)
    for name in ("workers", "batch"):
        parser.add_argument(name, type=int)
    args = parser.parse_args()
    for arm, steps in {"plain": [], "numerologic": [rewrite]}.items():
        reader = ParquetReader(args.source, text_key="content", read_metadata=False)
        tokenizer = DocumentTokenizer(
            f"{args.out}/{arm}",
            f"{args.tokenizers}/{arm}/tokenizer.json",
            eos_token=args.eos,
            batch_size=args.batch,
            shuffle_documents=False,
        )
        LocalPipelineExecutor(
            [reader, *steps, tokenizer],
            tasks=args.workers,
            workers=args.workers,
            logging_dir=f"{args.out}/logs-{arm}",
            start_method="fork",
        ).run()


if __name__ == "__main__":
    main()
