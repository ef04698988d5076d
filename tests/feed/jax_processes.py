"""usage: jax_processes.py DATA PORT RANK. One of two processes under jax.distributed, on loopback."""

import json
import sys

import jax

import tfrecord

data, port, rank = sys.argv[1:]
ds = tfrecord.Dataset(data, {"n": tfrecord.Fixed("int32"), "real": tfrecord.Mask()})
loader = tfrecord.Loader(ds, 4, shuffle=True, last_batch="pad")  # made before the processes have met

jax.config.update("jax_cpu_collectives_implementation", None)  # gloo would listen on the host's address
address = f"127.0.0.1:{port}"
jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)

seen = [n for batch in loader for n in batch["n"][batch["real"]].tolist()]
try:
    in_order = len(list(tfrecord.Loader(ds, 4)))
except ValueError as error:
    in_order = str(error)

# The manual's recipe: the processes' batches are the parts of one global array.
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
shapes = [jax.make_array_from_process_local_data(sharding, batch)["n"].shape for batch in loader]

try:
    own_seed = len(list(tfrecord.Loader(ds, 4, shuffle=True, seed=42 + int(rank))))
except ValueError as error:
    own_seed = str(error)

meshes = []
for shape in ((2, 1), (1, 2)):  # only the second splits the model across the processes
    mesh = jax.make_mesh(shape, ("data", "model"))
    try:
        meshes.append(len(list(tfrecord.Loader(ds, 4, shuffle=True, seed=7))))
    except ValueError as error:
        meshes.append(str(error))
print(
    json.dumps({"seen": seen, "own_seed": own_seed, "in_order": in_order, "shapes": shapes, "meshes": meshes})
)
