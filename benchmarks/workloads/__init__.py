"""A module for each workload. Its docstring says what is timed, and which files it takes.

BATCH_SIZE       the samples in each batch
NEEDS_FILES      whether the user must name files
ours(data)       batchline's loader, through its public interface and with its defaults
PEERS            the other loaders by name, each a function like `ours`
FLOORS           optional: the same for what is not a loader, such as bare decoding
prepare(files, scratch)   optional: writes what is needed into `scratch`, and returns `data`
training_step()  optional: what the consumer does after each batch
"""
