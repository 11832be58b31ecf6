"""The work of stage 3. It stands apart from the stage because it imports torch."""

import gc

from asrtune.corpus.kaldi import read_values, write_values
from asrtune.decoding.device import start_accelerator
from asrtune.decoding.transcriber import Transcriber
from asrtune.files import atomically, remove, remove_partial, write_record
from asrtune.models import family_of
from asrtune.models.window import window_seconds
from asrtune.progress import note
from asrtune.scoring.counts import Score
from asrtune.stages import prepare
from asrtune.stages.base_cache import base_transcripts
from asrtune.stages.experiment import Experiment
from asrtune.training import budget
from asrtune.training.checkpoints import Checkpoints, RunState
from asrtune.training.forecast import Forecast
from asrtune.training.loop import Loop
from asrtune.training.plan import Example, Planner
from asrtune.training.render import Steps
from asrtune.training.schedule import Schedule
from asrtune.training.validation import Choice, Validator, checking_fit, choose, fixed_sample
from asrtune.training.weights import make_trainable


class TrainJob:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._config = experiment, experiment.train
        self._accelerator = start_accelerator(experiment.ngpu > 0, self._config.precision)
        self._checkpoints = Checkpoints(experiment.folder / "checkpoints", self._config.keep_best)
        self._valid = fixed_sample(experiment.utterances("valid"), self._config.valid_utterances)
        stats = experiment.folder / "stats"
        tokens, left_out = read_values(stats / "train/text_shape"), read_values(stats / "left_out")
        kept = [u for u in experiment.utterances("train") if u.id not in left_out]
        self._examples = [Example(u, int(tokens[u.id])) for u in kept]
        self._schedule = Schedule.for_corpus(self._config, sum(u.seconds for u in kept), len(kept))

    def run(self) -> None:
        state = self._checkpoints.latest()
        if not state.finished:
            state = self._train()
            self._accelerator.free_memory()
            gc.collect()
        self._conclude(state)

    def _fresh_validator(self) -> Validator:
        """With the base model. Checks are greedy, whatever beam stage 4 uses."""
        source = self._experiment.source
        model = family_of(source).load_recogniser(source.folder, self._config.model_conf)
        greedy = self._experiment.decode.model_copy(update={"beam_size": 1})
        transcriber = Transcriber(model.to(self._accelerator.device), self._accelerator, greedy)
        return Validator(transcriber, self._valid)

    def _train(self) -> RunState:
        experiment, config, schedule = self._experiment, self._config, self._schedule
        validator = self._fresh_validator()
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
        planner = Planner(self._examples, model.labeller, config, schedule)
        steps = Steps(planner, model, micro_batch_seconds)
        to_decode = self._seconds_to_decode(model.labeller.window_seconds)
        forecast = Forecast(steps, schedule, to_decode, on_cpu=not experiment.ngpu)
        loop = Loop(validator, config, schedule, self._checkpoints)
        return loop.run(steps, experiment.folder / "tensorboard", forecast.record)

    def _seconds_to_decode(self, full_window: float) -> float:
        """Each check and the average's, then base and tuned on every held-out clip."""
        fit, tests = checking_fit(self._config), prepare.test_sets(self._experiment).values()
        check = sum(window_seconds(u.seconds, fit, full_window) for u in self._valid)
        held_out = len(self._valid) + sum(map(len, tests))
        return (self._schedule.validations + 1) * check + 2 * held_out * full_window

    def _conclude(self, state: RunState) -> None:
        experiment, validator = self._experiment, self._fresh_validator()
        cache = base_transcripts(experiment, self._valid, beam_size=1)
        if not cache.exists():
            texts = validator.transcriber.texts(self._valid, "full", "validating the base model")
            write_values(cache, texts)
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
        improved = tuned.error_rate < base.error_rate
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
            f"Validation {base.metric.upper()} with the full window: "
            f"base {base.error_rate:.1f}, tuned {tuned.error_rate:.1f}."
        )
        if not improved:
            note(
                "No gain: no checkpoint beats the base model on validation. The best one is saved "
                "all the same.\nCheck the transcripts and --lang, add data, or try a lower lr."
            )
