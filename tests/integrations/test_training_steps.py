"""Recipes, as the training code that they were made for takes them."""

import json
import os

import numpy as np
import pytest
from layout_records import write_records
from support import run_python

import batchline as bl

pytestmark = pytest.mark.frameworks


def test_paddle_trains_on_latents_and_prompts(tmp_path, real_data):
    prompts = ["a photo of a cat", "a cat!", "", "an oil painting of a lighthouse"] * 3
    latents = np.random.default_rng(0).normal(size=(4, 4, 8, 8)).astype(np.float16)
    bl.write_lmdb(
        tmp_path / "db", bl.from_arrays(latents=np.tile(latents, (3, 1, 1, 1)), prompts=prompts)
    )
    code = """
        import json, sys
        import paddle
        from transformers import CLIPTokenizer
        from batchline.recipes.latents import latents

        tokenizers = map(CLIPTokenizer.from_pretrained, sys.argv[2:])
        loader = latents(sys.argv[1], 4, *tokenizers, to="paddle")
        paddle.seed(0)
        words, head = paddle.nn.Embedding(49408, 4), paddle.nn.Linear(4 * 2 * 77, 4 * 8 * 8)
        optimizer = paddle.optimizer.Adam(0.02, parameters=words.parameters() + head.parameters())
        losses = []
        for _ in range(20):
            for batch in loader:
                ids = paddle.concat([batch["text_input_ids_one"], batch["text_input_ids_two"]], 1)
                guess = head(words(ids).flatten(1)).reshape([-1, 4, 8, 8])
                loss = paddle.nn.functional.mse_loss(guess, batch["images"])
                loss.backward()
                optimizer.step()
                optimizer.clear_grad()
                losses.append(loss.item())
        print(json.dumps(losses))
    """
    tokenizers = [real_data / "clip_tokenizer/sdxl" / name for name in ("tokenizer", "tokenizer_2")]
    output = run_python(
        code, tmp_path / "db", *tokenizers, env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )
    losses = json.loads(output.splitlines()[-1])
    # A model that cannot tell the prompts apart gets no lower than the latents' variance.
    assert np.mean(losses[-3:]) < latents.var(axis=0).mean() / 4


@pytest.mark.parametrize("to", ["numpy", "jax"])
def test_pmap_trains_and_evaluates_on_layout_splits(tmp_path, to):
    code = """
        import functools, json, sys
        import jax, jax.numpy as jnp
        from batchline import recipes

        splits = recipes.layout_splits(
            *sys.argv[1:3], 4, 4, max_size=32, max_boxes=5, local_devices=2, to=sys.argv[3]
        )

        def error(weights, batch):
            pixels, label = batch["padding_mask"][..., None], batch["label"]
            colour = (batch["inputs"] * pixels).sum((1, 2)) / pixels.sum((1, 2))
            boxes = weights["boxes"] + (colour @ weights["colour"])[:, None]
            return ((boxes - label["boxes"]) ** 2 * label["obj_mask"][..., None]).mean()

        @functools.partial(jax.pmap, axis_name="devices")
        def step(weights, batch):
            loss, slopes = jax.lax.pmean(jax.value_and_grad(error)(weights, batch), "devices")
            return jax.tree.map(lambda weight, slope: weight - slope, weights, slopes), loss

        @functools.partial(jax.pmap, axis_name="devices")
        def count(batch):
            totals = batch["batch_mask"].sum(), batch["label"]["labels"].sum()
            return jax.lax.psum(totals, "devices")

        weights = {"boxes": jnp.zeros((2, 5, 4)), "colour": jnp.zeros((2, 3, 4))}
        losses = []
        for _ in range(30):
            weights, loss = step(weights, next(splits.train_iter))
            losses.append(loss.tolist())
        steps = -(-splits.meta_data["num_eval_examples"] // 4)
        counts = [[n.tolist()[0] for n in count(next(splits.valid_iter))] for _ in range(steps)]
        print(json.dumps([losses, counts]))
    """
    files = write_records(tmp_path / "train", 10), write_records(tmp_path / "eval", 5)
    flags = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    losses, counts = json.loads(run_python(code, *files, to, env=os.environ | flags))
    assert all(first == second for first, second in losses)
    assert losses[-1][0] < losses[0][0] / 10
    # Record i has the raw labels 0 and i + 1, which become 1 and i + 2.
    assert np.sum(counts, axis=0).tolist() == [5, sum(1 + i + 2 for i in range(5))]
