"""Training programs as users write them, under the real Lightning, Fabric, accelerate, Trainer and Keras.

`python -m tests.torch.programs FOLDER` runs each on one rank and on two, and writes what each rank saw to
`FOLDER/SIZE/RANK.json`. The ranks are forked, so that the slow imports happen once. `PROGRAMS=fabric` in the
environment runs only those whose names begin so.
"""

import gc
import json
import math
import multiprocessing
import os
import sys
import traceback
import warnings
from functools import partial
from itertools import islice
from pathlib import Path
from unittest import mock

import accelerate
import keras
import lightning
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint

import tfrecord
from tests.dali.pipelines import passing
from tests.support.numbered import FEATURES

PROGRAMS = []
BATCH = 4


def program(function):
    PROGRAMS.append(function)
    return function


def dataset():
    return tfrecord.Dataset("../data", {**FEATURES, "tokens": tfrecord.VarLen("int64")})


def unmasked():
    return tfrecord.Dataset("../data", {"n": FEATURES["n"]})


def loader(kind=tfrecord.torch.Loader, **options):
    return kind(dataset(), BATCH, **{"shuffle": True, "seed": 3, "threads": 1, **options})


def rank_and_size():
    group = torch.distributed
    return (group.get_rank(), group.get_world_size()) if group.is_initialized() else (0, 1)


def real(batch):
    return batch["n"][batch["real"]].tolist()


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = {"train": [], "val": []}

    def training_step(self, batch, _):
        self.seen["train"].append(real(batch))
        assert batch["tokens"].tolist() == [[n] * (n % 3) for n in batch["n"].tolist()]
        return self.weight.sum()

    def validation_step(self, batch, _):
        self.seen["val"].append(real(batch))

    def predict_step(self, batch, _):
        return real(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class ModuleWithoutTokens(Module):
    def training_step(self, batch, _):
        self.seen["train"].append(real(batch))
        return self.weight.sum()


def lightning_trainer(checkpoint=None, **options):
    size = rank_and_size()[1]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator="cpu",
        devices=size,
        strategy="ddp" if size > 1 else "auto",
        callbacks=checkpoint,
        enable_checkpointing=checkpoint is not None,
        **{"max_epochs": 3, **quiet, **options},
    )


def fit(train, val=None, resume=None, module=Module, **options):
    model = module()
    lightning_trainer(**options).fit(model, train, val, ckpt_path=resume)
    return model.seen


@program
def lightning_whole_epochs(made_before_the_group):
    return fit(made_before_the_group, loader(shuffle=False))


@program
def lightning_short_epochs(_):
    plain = tfrecord.Loader(tfrecord.Dataset("../data", FEATURES), BATCH, shuffle=True, seed=3)
    short = partial(fit, limit_train_batches=2, max_epochs=4)
    return {
        "torch": short(loader())["train"],
        "endless": short(loader(repeat=True))["train"],
        "plain": short(loader(tfrecord.Loader))["train"],
        "dali": short(tfrecord.dali.Iterator(passing(plain, BATCH), FEATURES), module=ModuleWithoutTokens)[
            "train"
        ],
    }


@program
def lightning_with_emptied_steps(_):
    omitting = tfrecord.Dataset("../data", dataset().features, exclude=[3, 4])
    trains = [tfrecord.torch.Loader(omitting, 1, shuffle=each) for each in (True, False)]
    return [fit(each, loader(shuffle=False), max_epochs=1, num_sanity_val_steps=0) for each in trains]


@program
def lightning_after_a_state_of_the_programs_own(_):
    train = loader()
    train.set_epoch(5)
    next(iter(train))
    train.load_state_dict(train.state_dict())
    return fit(train, limit_train_batches=2, max_epochs=2)["train"]


@program
def lightning_predictions(_):
    class OwnLoader(Module):
        def predict_dataloader(self):
            return loader(shuffle=False, transform=reverse)

    given = lightning_trainer().predict(Module(), loader(shuffle=False, transform=reverse))
    return given, lightning_trainer().predict(OwnLoader())


def reverse(batch, _):
    return {name: batch[name][::-1] for name in FEATURES}


@program
def lightning_exact_metric(_):
    """The manual's recipe."""

    class Scoring(Module):
        def validation_step(self, batch, _):
            self.log(
                "right", (batch["n"] % 3 == 0).sum().float(), reduce_fx="sum", sync_dist=True, batch_size=1
            )
            self.log("rows", float(len(batch["n"])), reduce_fx="sum", sync_dist=True, batch_size=1)

        def on_validation_epoch_end(self):
            sums = self.trainer.callback_metrics
            self.log("accuracy", sums["right"] / sums["rows"], sync_dist=True)

    batches = tfrecord.torch.Loader(unmasked()[:17], BATCH)
    return lightning_trainer().validate(Scoring(), batches, verbose=False)[0]


@program
def fabric_epochs(_):
    size = rank_and_size()[1]
    fabric = lightning.Fabric(accelerator="cpu", devices=size, strategy="ddp" if size > 1 else "auto")
    fabric.launch()
    train = loader()
    batches = fabric.setup_dataloaders(train)
    if fabric.global_rank == 0:
        next(iter(batches))
    seen = [*map(real, batches)]
    for batch in islice(batches, 2):
        seen.append(real(batch))
    fabric.save("fabric.ckpt", {"loader": train})

    fabric.load("fabric.ckpt", {"loader": (train := loader())})
    batches = fabric.setup_dataloaders(train)
    return [*seen, *map(real, batches), *map(real, batches)], len(batches), len(batches.dataset)


@program
def moved_batches(_):
    """To PyTorch's device without values, as there is no GPU."""
    batch, device = next(iter(loader())), torch.device("meta")
    moved = (
        Module().transfer_batch_to_device(batch, device, 0),
        accelerate.utils.send_to_device(batch, device),
    )
    return [tensor.device.type for each in moved for tensor in (each["n"], each["tokens"].padded())]


def resumed_from_each(name, saving, order=True, validates=False, **options):
    """The whole run's steps, and for each checkpoint the steps taken before it and those that follow."""

    def run(**more):
        val = loader(shuffle=False) if validates else None
        return fit(loader(shuffle=order), val, max_epochs=2, num_sanity_val_steps=0, **options, **more)[
            "train"
        ]

    whole = run(checkpoint=ModelCheckpoint(name, "{step}", save_top_k=-1, **saving))
    saved = {int(path.stem.partition("=")[2]): path for path in Path(name).iterdir()}
    return whole, [(step, run(resume=path)) for step, path in sorted(saved.items()) if step < len(whole)]


@program
def lightning_resumed(_):
    each_step = {"every_n_train_steps": 1}
    return {
        "each step": resumed_from_each("steps", each_step, "blocks"),
        "each step of short epochs": resumed_from_each("short-steps", each_step, limit_train_batches=2),
        "the end of a short epoch": resumed_from_each("short", {}, limit_train_batches=2),
        "the end of an epoch": resumed_from_each("ends", {}, validates=True),
        "each validation": resumed_from_each("checks", {}, validates=True, val_check_interval=2),
    }


@program
def lightning_resumed_under_change(_):
    """Lightning counts another batch size as it does another number of ranks."""

    class Afresh(Module):
        def on_load_checkpoint(self, checkpoint):
            checkpoint["loops"]["fit_loop"]["state_dict"].clear()

    def run(batch_size, ds=None, **options):
        train = tfrecord.torch.Loader(ds or dataset(), batch_size, shuffle="blocks", seed=3)
        return fit(train, loader(shuffle=False), max_epochs=2, num_sanity_val_steps=0, **options)

    whole = run(2, checkpoint=ModelCheckpoint("changed", "{step}", save_top_k=-1, every_n_train_steps=1))
    length = len(whole["train"]) // 2
    resumed = [
        (whole["train"][:step], run(batch_size, resume=f"changed/step={step}.ckpt"))
        for step, batch_size in ((4, 5), (4, 1), (length, 1))
    ]
    other = partial(run, 2, dataset()[:20], resume="changed/step=1.ckpt")
    return resumed, outcome(other)["error"], other(module=Afresh)["train"]


def prepared():
    accelerator, model = accelerate.Accelerator(cpu=True), torch.nn.Linear(1, 1)
    return accelerator, *accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1), loader())


@program
def accelerate_epochs(_):
    accelerator, model, optimizer, batches = prepared()

    def epoch(limit=None):
        for step, batch in enumerate(batches):
            accelerator.backward(model(batch["n"].float()[:, None]).mean())
            optimizer.step()
            yield real(batch)
            if step + 1 == limit:
                break

    whole = [*epoch(), *epoch()]
    batches = accelerator.prepare_data_loader(loader())
    return {"whole": whole, "short": [step for _ in range(4) for step in epoch(2)]}


@program
def accelerate_resumed(_):
    accelerator, _, _, batches = prepared()
    list(batches)
    next(iter(batches))
    accelerator.save_state("state")
    accelerator.wait_for_everyone()

    accelerator, _, _, batches = prepared()
    accelerator.load_state("state")
    skipping = loader()
    skipping.set_epoch(1)
    return {
        "loaded": [*map(real, batches), *map(real, batches)],
        "skipped": [*map(real, accelerator.skip_first_batches(skipping, 1)), *map(real, skipping)],
    }


@program
def accelerate_metrics(_):
    accelerator, gathered = accelerate.Accelerator(cpu=True), []
    for count in (1, 16, 17, 19, 21):
        for options in ({}, {"last_batch": "pad"}, {"shuffle": "blocks"}):
            batches = accelerator.prepare(tfrecord.torch.Loader(unmasked()[:count], BATCH, **options))
            rows = [n for batch in batches for n in accelerator.gather_for_metrics(batch["n"]).tolist()]
            gathered.append((count, sorted(rows) if "shuffle" in options else rows))
    return gathered


def usual_loop(batches, prepares_first):
    """Each step's learning rate, and whether it updates the model."""
    accelerator, model = (
        accelerate.Accelerator(cpu=True, gradient_accumulation_steps=4),
        torch.nn.Linear(1, 1),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if prepares_first:  # the manual's recipe
        batches = accelerator.prepare(batches)
        total = 3 * math.ceil(len(batches) / 4) * accelerator.num_processes
    else:
        total = 3 * math.ceil(len(batches) / 4)
        batches = accelerator.prepare(batches)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total)
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
    course = []
    for _ in range(3):
        for batch in batches:
            with accelerator.accumulate(model):
                course.append((scheduler.get_last_lr()[0], accelerator.sync_gradients))
                accelerator.backward(model(batch["n"].float()[:, None]).mean())
                optimizer.step(), scheduler.step(), optimizer.zero_grad()
    return course


@program
def accelerate_usual_loop(_):
    return [
        usual_loop(kind(unmasked(), 2), True) for kind in (tfrecord.torch.Loader, torch.utils.data.DataLoader)
    ]


@program
def accelerate_with_an_early_length(_):
    return usual_loop(tfrecord.torch.Loader(unmasked(), 2), False)


@program
def accelerate_settings(_):
    def prepare(**settings):
        configuration = accelerate.DataLoaderConfiguration(**settings)
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=configuration)
        return accelerator.prepare(tfrecord.torch.Loader(unmasked(), BATCH))

    uneven = [n for batch in prepare(even_batches=False) for n in batch["n"].tolist()]
    return uneven, outcome(lambda: len(prepare(split_batches=True)))


@program
def lightning_overfitting(_):
    return fit(loader(), overfit_batches=2)


@program
def keras_fit(_):
    class Recording(keras.Sequential):
        def train_step(self, data):
            seen.append(data[1].tolist())
            return super().train_step(data)

    seen, model = [], Recording([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(loss="mse")
    pairs = loader(transform=lambda batch, _: (batch["n"][:, None].astype("float32"), batch["n"]))
    for epochs in (2, 1):
        model.fit(pairs, epochs=epochs, shuffle=False, verbose=0)
    fit = partial(model.fit, shuffle=False, verbose=0)
    fit(iter(pairs))
    fit(iter(pairs), epochs=2, steps_per_epoch=1)
    refused = outcome(lambda: fit(iter(pairs), epochs=3))
    return seen, refused["error"]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = []

    def forward(self, n, real, **_):
        self.seen.append(n[real].tolist())
        return {"loss": self.weight.sum()}


class OwnLoader(transformers.Trainer):
    def get_train_dataloader(self):
        return loader()


def training_arguments(name, accumulate=1, save_steps=0):
    return transformers.TrainingArguments(
        name,
        use_cpu=True,
        ddp_backend="gloo" if rank_and_size()[1] > 1 else None,
        num_train_epochs=3,
        per_device_train_batch_size=BATCH,
        gradient_accumulation_steps=accumulate,
        save_strategy="steps" if save_steps else "no",
        save_steps=save_steps,
        report_to="none",
        disable_tqdm=True,
    )


def train(kind=OwnLoader, name="trainer", resume=None, accumulate=1, save_steps=0, **data):
    model = Model()
    kind(model, training_arguments(name, accumulate, save_steps), **data).train(resume_from_checkpoint=resume)
    return model.seen


@program
def trainer_resumed(_):
    runs = []
    for accumulate, save_steps in ((1, 2), (2, 1)):
        run = partial(train, name=f"trainer-{accumulate}", accumulate=accumulate)
        whole = run(save_steps=save_steps)
        saved = sorted(
            Path(f"trainer-{accumulate}").glob("checkpoint-*"), key=lambda path: int(path.name[11:])
        )
        runs.append(
            (accumulate, whole, [(int(path.name[11:]), run(resume=str(path))) for path in saved[:-1]])
        )
    return runs


@program
def trainer_evaluation(_):
    """The manual's recipe."""

    class Echo(Model):
        def forward(self, n, labels):
            return {"loss": self.weight.sum(), "logits": n}

    class Evaluating(transformers.Trainer):
        def get_eval_dataloader(self, eval_dataset=None):
            inputs = loader(shuffle=False, transform=lambda batch, _: {"n": batch["n"], "labels": batch["n"]})
            return self.accelerator.prepare(inputs)

    seen = []
    trainer = Evaluating(
        Echo(),
        training_arguments("evaluation"),
        compute_metrics=lambda outputs: seen.extend(outputs.predictions.tolist()) or {},
    )
    trainer.evaluate()
    return seen


@program
def trainer_given_a_dataset(_):
    return train(transformers.Trainer, train_dataset=tfrecord.Dataset("../data", FEATURES))


@program
def trainer_given_a_loader(_):
    return train(transformers.Trainer, train_dataset=loader())


def outcome(function, *arguments):
    # Lightning takes WORLD_SIZE out of the environment when it has finished.
    with mock.patch.dict(os.environ), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = {"result": function(*arguments)}
        except Exception:
            result = {"error": traceback.format_exc()}
    return result | {"warnings": [str(each.message) for each in caught]}


def run_rank(folder, rank, size):
    os.chdir(folder)
    early = loader()
    if size > 1:
        # PyTorch's TCP store listens on every interface, so the ranks meet in a file. The libraries then find
        # the group, and use neither the address nor the port.
        os.environ.update(
            RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size)
        )
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="1")
        torch.distributed.init_process_group("gloo", (folder / "group").as_uri(), rank=rank, world_size=size)
    chosen = [each for each in PROGRAMS if each.__name__.startswith(os.environ.get("PROGRAMS", ""))]
    outcomes = {function.__name__: outcome(function, early) for function in chosen}
    Path(f"{rank}.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    gc.freeze()  # the libraries collect often, and would walk through all their modules each time
    for size in (1, 2):
        (folder := Path(sys.argv[1], str(size))).mkdir()
        start = partial(multiprocessing.get_context("fork").Process, target=run_rank, daemon=True)
        ranks = [start(args=(folder, rank, size)) for rank in range(size)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(200)
            assert process.exitcode == 0
