"""Random histories of a working folder, and what must hold after each step of any of them."""

import random
import shutil
import subprocess
from contextlib import suppress
from unittest.mock import patch

import pytest

from asrtune.corpus.kaldi import read_values
from asrtune.errors import UserError
from asrtune.files import file_digest
from helpers import DEMO, STAGES, digests, edit_text, experiment, run_stages, snapshot, write_corpus

NAMES = [name for name, row in DEMO.items() if 6 < len(row["text"]) < 16]
ACTIONS = ("grow", "edit", "new_tag", "new_test_set", "go_on_from_model", "typo", "copy", "kill")


class History:
    """It keeps its own account of what each model heard, and of the user's edits."""

    def __init__(self, folder, base, seed):
        self.rng, self.workdir, self.count = random.Random(seed), folder / "w", 0
        self.unused = self.rng.sample(NAMES, len(NAMES))
        self.corpus, self.edits, self.heard = self.take(16), {}, {}
        self.options = {"data": "c.csv", "model": "base", "tag": "first"}
        self.settings = []
        shutil.copytree(base, self.workdir / "base")
        write_corpus(self.workdir / "c.csv", self.corpus)

    def take(self, count):
        return [self.unused.pop() for _ in range(count)]

    def fresh(self):
        self.count += 1
        return self.count

    def command(self, *settings):
        paths = {
            k: self.workdir / v for k, v in self.options.items() if k.endswith(("data", "model"))
        }
        settings = "max_steps=1", "batch_seconds=2", "checks=no", *self.settings, *settings
        return experiment(self.workdir, *settings, **self.options | paths, lang="it", method="lora")

    def grow(self):
        self.corpus += self.take(8)
        write_corpus(self.workdir / "c.csv", self.rng.sample(self.corpus, len(self.corpus)))

    def edit(self):
        path = self.workdir / "data" / self.rng.choice(["train", "train", "test"]) / "text"
        key = self.rng.choice(sorted(read_values(path)))
        text = None if path.parent.name == "train" and self.rng.random() < 0.5 else f"nuovo {key}"
        self.edits[read_values(path.with_name("utt2digest"))[key]] = text
        edit_text(path, {key: text})

    def new_tag(self):
        self.options |= {"tag": f"tag{self.fresh()}", "split_seed": self.rng.randrange(2)}
        self.grow()

    def new_test_set(self):
        self.options["test_data"] = f"t{self.fresh()}.csv"
        names = self.take(2) + self.rng.sample(self.corpus, 3)
        write_corpus(self.workdir / self.options["test_data"], names)

    def go_on_from_model(self):
        self.options["model"] = f"exp/{self.options['tag']}/model"
        self.new_tag()

    def typo(self):
        before = snapshot(self.workdir)
        with pytest.raises(UserError):
            run_stages(self.command(self.rng.choice(["epoch=3", "lora.targets=[qproj]"])), *STAGES)
        assert snapshot(self.workdir) == before

    def copy(self):
        old, self.workdir = self.workdir, self.workdir.with_name(f"copy{self.fresh()}")
        subprocess.run(["cp", "-r", old, self.workdir], check=True)
        shutil.rmtree(old)
        assert run_stages(self.command(), *STAGES) == []

    def kill(self):
        """Interrupts a run that has work in every stage, before one of its renamings of a file."""
        self.grow()
        calls, rename = iter(range(self.rng.randrange(45), -1, -1)), type(self.workdir).replace

        def dying(path, target):
            if not next(calls, 0):
                raise KeyboardInterrupt
            return rename(path, target)

        with patch.object(type(self.workdir), "replace", dying), suppress(KeyboardInterrupt):
            run_stages(self.command(), *STAGES)

    def run_and_check(self):
        run_stages(chosen := self.command(), *STAGES)
        parent = self.heard.get(file_digest(chosen.source.folder / "model.safetensors"), set())
        model = file_digest(chosen.folder / "model/model.safetensors")
        heard = self.heard.setdefault(model, parent | digests(chosen, "train"))
        for folder in chosen.folder.glob("score/reference/*"):
            audio = read_values(folder / "utt2digest")
            assert not heard & {audio[key] for key in read_values(folder / "text")}
        kept = self.workdir.glob("exp/**/model/model.safetensors")
        assert set(map(file_digest, kept)) >= self.heard.keys()
        for folder in (path.parent for path in self.workdir.glob("data/*/utt2digest")):
            texts = read_values(folder / "text")
            for key, audio in read_values(folder / "utt2digest").items():
                if audio in self.edits and audio not in parent:
                    assert texts.get(key) == self.edits[audio]
        assert run_stages(self.command(), *STAGES) == []


@pytest.mark.parametrize("seed", range(3))
def test_no_history_leaks_a_clip_loses_work_or_repeats_it(tmp_path, small_ctc, seed):
    history = History(tmp_path, small_ctc("wav2vec2"), seed)
    history.run_and_check()
    for action in history.rng.sample(ACTIONS, len(ACTIONS)) + history.rng.choices(ACTIONS, k=3):
        print(f"--- {action}")
        getattr(history, action)()
        history.run_and_check()
