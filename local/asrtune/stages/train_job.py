"""The work of stage 3. It stands apart from the stage because it imports torch."""

import gc
from itertools import chain
from pathlib import Path

from asrtune.config import OWN_ENGINE
from asrtune.corpus.context import previous_texts
from asrtune.corpus.kaldi import read_values, write_values
from asrtune.decoding.device import start_accelerator
from asrtune.decoding.transcriber import Transcriber
from asrtune.files import atomically, read_record, remove, remove_partial, write_record
from asrtune.models.family import Labeller
from asrtune.progress import note
from asrtune.scoring.counts import Score
from asrtune.stages import prepare
from asrtune.stages.base_cache import base_transcripts
from asrtune.stages.experiment import Experiment
from asrtune.training import budget
from asrtune.training.checkpoints import Checkpoints, RunState
from asrtune.training.forecast import Forecast
from asrtune.training.handover import assign
from asrtune.training.loop import Loop
from asrtune.training.plan import Example, Planner
from asrtune.training.render import Steps
from asrtune.training.schedule import Schedule
from asrtune.training.validation import (
    Choice,
    Validator,
    as_validation,
    beats,
    checking_fit,
    choose,
    fixed_sample,
    in_words,
)
from asrtune.training.weights import changing_weights, make_trainable


class TrainJob:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._config = experiment, experiment.train
        self._accelerator = start_accelerator(experiment.ngpu > 0, self._config.precision)
        self._checkpoints = Checkpoints(experiment.folder / "checkpoints", self._config.keep_best)
        self._valid = fixed_sample(experiment.utterances("valid"), self._config.valid_utterances)
        stats = experiment.folder / "stats"
        room, left_out = read_values(stats / "train/budget"), read_values(stats / "left_out")
        kept = [u for u in experiment.utterances("train") if u.id not in left_out]
        before = previous_texts(experiment.data / "train", kept)
        self._examples = [
            Example(u, int(room[u.id].split()[0]), before.get(u.id, "")) for u in kept
        ]
        totals = read_record(stats / "stats.json")
        self._schedule = Schedule.for_corpus(
            self._config, totals["seconds"], len(kept), totals["min_steps"]
        )

    def run(self) -> None:
        state = self._checkpoints.latest()
        if not state.finished:
            state = self._train()
            self._accelerator.free_memory()
            gc.collect()
        self._conclude(state)

    def _fresh_validator(self, vocabulary: Path | None) -> Validator:
        """With the base model's weights. Checks are greedy, whatever beam stage 4 uses."""
        family, folder = self._experiment.family, self._experiment.source.folder
        model = family.load_recogniser(folder, self._config.model_conf, vocabulary)
        greedy = self._experiment.decode.greedy()
        transcriber = Transcriber(model.to(self._accelerator.device), self._accelerator, greedy)
        return Validator(transcriber, self._valid)

    def _train(self) -> RunState:
        experiment, config, schedule = self._experiment, self._config, self._schedule
        validator = self._fresh_validator(experiment.vocabulary)
        model = validator.transcriber.model
        make_trainable(model, config)
        trained = sum(p.numel() for p in model.parameters() if p.requires_grad)
        precision = self._accelerator.mixed_precision.replace("no", "fp32")
        note(
            f"Training {trained / 1e6:.1f} M weights for {schedule.steps} steps "
            f"({schedule.steps / schedule.steps_per_epoch:.3g} epochs) "
            f"on {self._accelerator.device} in {precision}."
        )
        budget.check_disk(model, config, experiment.folder, schedule.validations)
        micro_batch_seconds = budget.fit_memory(model, self._accelerator, config, experiment.lang)
        if config.engine != OWN_ENGINE:
            return self._hand_over(validator, micro_batch_seconds)
        planner = Planner(self._examples, model.labeller, config, schedule)
        steps = Steps(planner, model, micro_batch_seconds)
        to_decode = self._seconds_to_decode(model.labeller)
        forecast = Forecast(steps, schedule, to_decode, on_cpu=not experiment.ngpu)
        loop = Loop(validator, config, schedule, self._checkpoints)
        return loop.run(steps, experiment.folder / "tensorboard", forecast.record)

    def _hand_over(self, validator: Validator, seconds_per_pass: float) -> RunState:
        """The other trainer's best weights become this run's only checkpoint."""
        experiment, config, model = self._experiment, self._config, validator.transcriber.model
        engine, folder = experiment.family.load_engine(config.engine), experiment.folder / "engine"
        note(f"{config.engine} trains it. Its log is in {experiment.logs}.")
        data = self._examples, self._valid
        outcome = engine(assign(model, *data, config, self._schedule, seconds_per_pass, folder))
        check = as_validation(outcome.steps, validator.run("full"))
        state = RunState(
            outcome.steps, True, [check], outcome.resumed_from_step, outcome.step_seconds
        )
        self._checkpoints.save(state, changing_weights(model), {})
        return state

    def _seconds_to_decode(self, labeller: Labeller) -> float:
        """Each check and the average's, then base and tuned on every held-out clip."""
        fit, tests = checking_fit(self._config, labeller), prepare.test_sets(self._experiment)
        check = sum(labeller.window(u.seconds, fit) for u in self._valid)
        held_out = sum(
            labeller.window(u.seconds, "full") for u in chain(self._valid, *tests.values())
        )
        return (self._schedule.validations + 1) * check + 2 * held_out

    def _conclude(self, state: RunState) -> None:
        experiment = self._experiment
        cache = base_transcripts(experiment, self._valid, experiment.decode.greedy())
        if not cache.exists():  # with its own head, which training may have replaced
            label = "validating the base model"
            write_values(
                cache, self._fresh_validator(None).transcriber.texts(self._valid, "full", label)
            )
        validator = self._fresh_validator(experiment.vocabulary)
        base = validator.judge(read_values(cache))

        model = validator.transcriber.model
        merge = make_trainable(model, self._config)
        choice = choose(validator, self._checkpoints, state, self._config, base)
        merge()
        remove_partial(experiment.folder)
        remove(experiment.folder / "model")  # if any, made from these same checkpoints
        with atomically(experiment.folder / "model") as partial:
            langs = sorted({example.utterance.lang for example in self._examples})
            model.save(partial, langs[0] if len(langs) == 1 else None)
            origin = experiment.source.model_dump(include={"name", "revision"})
            about = {"lang": experiment.lang, "languages": langs, "base_model": origin}
            write_record(partial / "asrtune.json", about)
        self._report(state, choice, base)

    def _report(self, state: RunState, choice: Choice, base: Score) -> None:
        tuned = choice.confirmed
        improved = beats(tuned, base)
        summary = {
            "epochs_run": round(state.step / self._schedule.steps_per_epoch, 3),
            "steps": state.step,
            "resumed_from_step": state.resumed_from_step,
            "stopped_early": state.step < self._schedule.steps,
            "step_seconds": round(state.step_seconds, 2),
            "validations": [validation._asdict() for validation in state.validations],
            "chosen_steps": choice.steps,
            "valid": {"base": base.as_dict(), "tuned": tuned.as_dict()},
            "improved": improved,
        }
        write_record(self._experiment.folder / "train.json", summary)
        steps = ", ".join(map(str, choice.steps))
        note(
            f"Chose {'the average of steps' if len(choice.steps) > 1 else 'step'} {steps}. "
            f"On validation, base has {in_words(base)}, and tuned {in_words(tuned)}."
        )
        if not improved:
            note(
                "No gain: no checkpoint beats the base model on validation. The best one is saved "
                "all the same.\nCheck the transcripts and --lang, add data, or try a lower lr."
            )
