"""The work of stage 3. It is separate from stages/train.py because it imports torch."""

import gc
from collections.abc import Callable
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

from asrtune.config import OWN_ENGINE, TrainConfig
from asrtune.corpus.kaldi import write_values
from asrtune.decoding.device import compute_dtype, start_accelerator
from asrtune.decoding.loading import load_torch_runtime
from asrtune.experiment import sets
from asrtune.experiment.decode_jobs import Task
from asrtune.experiment.definition import VALID_TEXT, Experiment
from asrtune.experiment.history import record_training
from asrtune.experiment.phases import TrainPhase, read_phases
from asrtune.files import atomically, remove, remove_partial, write_record
from asrtune.models.base import AsrModel
from asrtune.models.hypothesis import Hypothesis
from asrtune.models.lora import halve_frozen
from asrtune.models.metadata import ModelMetadata, ancestry, licence
from asrtune.models.targets import TargetEncoder
from asrtune.progress import note
from asrtune.scoring.error_rate import Score
from asrtune.training import distributed, memory
from asrtune.training.checkpoints import Checkpoints, RunState
from asrtune.training.engine_inputs import assign
from asrtune.training.forecast import Forecast
from asrtune.training.loader import StepDataset
from asrtune.training.sampler import WindowSampler
from asrtune.training.signals import Stop
from asrtune.training.trainer import Trainer
from asrtune.training.validation import (
    Choice,
    Validator,
    as_validation,
    beats,
    choose,
    describe,
    score_hypotheses,
    short_window_seconds,
    validation_padding,
)
from asrtune.training.weights import changing_weights, make_trainable, set_weights


class FineTuning:
    """Trains each phase in turn, chooses the best weights, and writes model/ and train.json."""

    def __init__(self, experiment: Experiment, stop: Stop) -> None:
        self._experiment, self._config, self._stop = experiment, experiment.train, stop
        self._accelerator = start_accelerator(experiment.ngpu > 0, self._config.precision)
        self._valid = experiment.validation_sample()
        self._phases = read_phases(experiment)
        self._new_languages: list[str] = []

    def run(self) -> None:
        self._new_languages = self._find_new_languages()
        done: list[tuple[TrainPhase, RunState]] = []
        for phase in self._phases:
            state = distributed.on_rank_zero(self._checkpoints(phase).latest)
            if not state.finished:
                state = self._train(phase, done[-1] if done else None)
                self._accelerator.free_memory()
                gc.collect()
            done.append((phase, state))
        self._conclude([state for _, state in done])

    def _find_new_languages(self) -> list[str]:
        """Return the languages that the base model lacks or fails on. They are fixed for a run."""
        if (begun := distributed.on_rank_zero(self._checkpoints(self._phases[0]).latest)).step:
            return begun.new_languages
        experiment = self._experiment
        target_encoder = experiment.family.load_target_encoder(
            experiment.source.folder, self._config.model_conf, experiment.vocabulary
        )
        base = score_hypotheses(self._valid, self._base_hypotheses())
        lacking = filter(target_encoder.lacks, {experiment.lang, *base.langs.tolist()})
        return sorted({*lacking, *base.failed_languages()})

    def _checkpoints(self, phase: TrainPhase) -> Checkpoints:
        folder = self._experiment.folder / "checkpoints" / phase.name
        return Checkpoints(folder, self._config.keep_best)

    def _fresh_validator(self, vocabulary: Path | None) -> Validator:
        """Load the base model into a validator, which decodes greedily whatever stage 4's beam."""
        experiment, config = self._experiment, self._config
        given = experiment.source, config.model_conf, experiment.decode.greedy()
        runtime = load_torch_runtime(*given, experiment.ngpu > 0, config.precision, vocabulary)
        return Validator(runtime, self._valid, self._new_languages)

    def _make_trainable(self, model: AsrModel, config: TrainConfig) -> Callable[[], object]:
        model.unsuppress(set().union(*(phase.examples.characters for phase in self._phases)))
        return make_trainable(model, config)

    def _train(self, phase: TrainPhase, earlier: tuple[TrainPhase, RunState] | None) -> RunState:
        experiment, config, schedule = self._experiment, phase.config, phase.schedule
        validator = self._fresh_validator(experiment.vocabulary)
        model = validator.runtime.model
        self._make_trainable(model, config)
        if earlier:
            source, (best,) = earlier[0], earlier[1].best(1)
            set_weights(model, self._checkpoints(source).weights([best.step]))
            note(f"Phase {phase.name} starts from step {best.step} of {source.name}.")
        where = (
            f"{distributed.world_size()} ranks"
            if distributed.world_size() > 1
            else self._accelerator.device
        )
        trained = sum(p.numel() for p in model.parameters() if p.requires_grad)
        precision = self._accelerator.mixed_precision.replace("no", "fp32")
        note(
            f"Training {trained / 1e6:.1f} M weights for {schedule.steps} steps "
            f"({schedule.steps / schedule.steps_per_epoch:.3g} epochs) "
            f"on {where} in {precision}."
        )
        distributed.on_rank_zero(
            lambda: memory.check_disk(model, config, experiment.folder, schedule.validations)
        )
        if experiment.ngpu and config.engine == OWN_ENGINE:  # the model to save is loaded afresh
            halve_frozen(model.network, compute_dtype(self._accelerator))
        micro_batch_seconds = memory.fit_memory(model, self._accelerator, config, experiment.lang)
        if config.engine != OWN_ENGINE:
            return self._train_with_engine(phase, validator, micro_batch_seconds)
        sampler = WindowSampler(phase.examples, model.target_encoder, config, schedule)
        steps = StepDataset(sampler, model, micro_batch_seconds)
        to_decode = self._seconds_to_decode(phase, model.target_encoder)
        forecast = Forecast(steps, schedule, to_decode, on_cpu=not experiment.ngpu)
        uses_all = distributed.world_size() > 1 and memory.uses_every_weight(
            model, self._accelerator, experiment.lang
        )
        trainer = Trainer(
            validator,
            self._accelerator,
            config,
            schedule,
            self._checkpoints(phase),
            self._stop,
            uses_all,
        )
        return trainer.run(steps, experiment.folder / "tensorboard" / phase.name, forecast.record)

    def _train_with_engine(
        self, phase: TrainPhase, validator: Validator, seconds_per_pass: float
    ) -> RunState:
        """Train with another library's trainer, and save its best weights as the one checkpoint."""
        experiment, config, model = self._experiment, self._config, validator.runtime.model
        engine, folder = experiment.family.load_engine(config.engine), experiment.folder / "engine"
        note(f"{config.engine} trains it. Its log is in {experiment.logs}.")
        data = phase.examples, self._valid
        outcome = engine(assign(model, *data, config, phase.schedule, seconds_per_pass, folder))
        check = as_validation(outcome.steps, validator.run("full"))
        state = RunState(
            outcome.steps, True, [check], outcome.resumed_from_step, outcome.step_seconds
        )
        state.new_languages = self._new_languages
        self._checkpoints(phase).recover()
        self._checkpoints(phase).save(state, changing_weights(model), {})
        return state

    def _seconds_to_decode(self, phase: TrainPhase, target_encoder: TargetEncoder) -> float:
        """Estimate the seconds of windows that validation and stage 4 will decode."""
        # Each validation and that of the average, then base and tuned on every held-out clip.
        padding = validation_padding(self._config, target_encoder)
        tests = sets.test_sets(self._experiment)
        check = sum(target_encoder.window(u.seconds, padding) for u in self._valid)
        held_out = sum(
            target_encoder.window(u.seconds, "full") for u in chain(self._valid, *tests.values())
        )
        return (phase.schedule.validations + 1) * check + 2 * held_out

    def _base_hypotheses(self) -> dict[str, Hypothesis]:
        experiment, clips = self._experiment, self._valid
        base = experiment.with_model(
            experiment.source, self._config.model_conf, experiment.decode.greedy()
        )
        task = Task("validating the base model", base, clips)
        cache = task.cache()
        if distributed.on_rank_zero(lambda: bool(cache.missing(clips))):
            # Load the base model with its own head, which training may have replaced.
            found = self._fresh_validator(None).transcribe("full", task.label)
            distributed.on_rank_zero(lambda: cache.store(clips, found))
        return distributed.on_rank_zero(lambda: {clip.id: cache[clip] for clip in clips})

    def _conclude(self, states: list[RunState]) -> None:
        """Write the final model: from the last phase, unless an earlier one validated better."""
        experiment, texts = self._experiment, self._base_hypotheses()
        validator = self._fresh_validator(experiment.vocabulary)
        base, model = validator.judge(texts), validator.runtime.model
        merge = self._make_trainable(model, self._config)
        best = min(reversed(range(len(states))), key=lambda n: states[n].best(1)[0].errors)
        checkpoints = self._checkpoints(self._phases[best])
        choice = choose(validator, checkpoints, states[best], self._config, base)
        merge()
        short = short_window_seconds(validator, self._config, choice.confirmed)
        distributed.on_rank_zero(lambda: self._save(model, best, short, choice))
        distributed.on_rank_zero(lambda: self._report(states, best, choice, base))

    def _save(self, model: AsrModel, best: int, short_seconds: float, choice: Choice) -> None:
        experiment = self._experiment
        remove_partial(experiment.folder)
        remove(experiment.folder / "model")  # an existing one came from these same checkpoints
        with atomically(experiment.folder / "model") as partial:
            langs = sorted(
                {x for phase in self._phases[: best + 1] for x in phase.examples.languages}
            )
            model.save(partial, langs[0] if len(langs) == 1 else None)
            ModelMetadata(
                lang=experiment.lang,
                languages=tuple(langs),
                lang_token=self._config.model_conf.get("lang_token"),
                base_model=ancestry(experiment.source)[0],
                ancestry=tuple(ancestry(experiment.source)),
                licence=licence(experiment.source),
                short_window_seconds=short_seconds,
            ).write(partial)
            digests = (u.audio_digest for u in experiment.utterances("train"))
            record_training(partial, experiment.source, digests)
        hypotheses = {pair.id: pair.hypothesis for pair in choice.confirmed.pairs}
        write_values(experiment.folder / VALID_TEXT, hypotheses)

    def _report(self, states: list[RunState], best: int, choice: Choice, base: Score) -> None:
        tuned, name = choice.confirmed, self._phases[best].name
        improved, before = beats(tuned, base), sum(state.step for state in states[:best])
        paths = map(self._checkpoints(self._phases[best]).path, choice.steps)
        summary = _progress(self._phases, states) | {
            "chosen_steps": [before + step for step in choice.steps],
            "chosen_checkpoints": [
                str(path.relative_to(self._experiment.folder)) for path in paths
            ],
            "valid": {"base": base.as_dict(), "tuned": tuned.as_dict()},
            "improved": improved,
            "new_languages": self._new_languages,
        }
        if name:
            parts = zip(self._phases, states, strict=True)
            summary["phases"] = {p.name: _progress([p], [state]) for p, state in parts}
            summary["chosen_phase"] = name
        write_record(self._experiment.folder / "train.json", summary)
        for phase, state in zip(self._phases, states, strict=True):
            self._checkpoints(phase).tidy(state)
        steps = ", ".join(map(str, choice.steps)) + (name and f" of the phase {name}")
        note(
            f"Chose {'the average of steps' if len(choice.steps) > 1 else 'step'} {steps}. "
            f"On validation, base has {describe(base)}, and tuned {describe(tuned)}."
        )
        if not improved:
            note(
                "No gain: no checkpoint beats the base model on validation. The best one is saved "
                "all the same.\nCheck the transcripts and --lang, add data, or try a lower lr."
            )


def _progress(phases: list[TrainPhase], states: list[RunState]) -> dict[str, Any]:
    """Summarise the phases for train.json, numbering steps continuously across them."""
    offsets = accumulate((state.step for state in states), initial=0)
    runs = list(zip((phase.schedule for phase in phases), states, offsets, strict=False))
    return {
        "epochs_run": round(sum(s.step / plan.steps_per_epoch for plan, s, _ in runs), 3),
        "steps": sum(state.step for state in states),
        "skipped_steps": sum(state.skipped_steps for state in states),
        "resumed_from_step": max(
            s.resumed_from_step and n + s.resumed_from_step for _, s, n in runs
        ),
        "stopped_early": any(s.step < plan.steps for plan, s, _ in runs),
        "step_seconds": round(sum(state.step_seconds for state in states), 2),
        "validations": [
            v._replace(step=n + v.step)._asdict() for _, s, n in runs for v in s.validations
        ],
    }
