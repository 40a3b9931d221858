"""Says how many recordings of each folder a trained keyword spotter takes for none of its words.

python -m examples.words.listen COMPILED CHECKPOINT FOLDER...
"""

import sys
from pathlib import Path

import soundfile

import gradlet


def main(compiled: Path, checkpoint: Path, *folders: Path) -> None:
    trainer = gradlet.load(compiled)
    trainer.load(checkpoint)
    for folder in folders:
        clips = [trainer.prepare(soundfile.read(path, dtype="int16")[0])[0] for path in folder.rglob("*.wav")]
        print(f"{folder}: {(trainer.novelty(clips) > 1).sum()} of {len(clips)} are none of its words")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
