"""The subdirectories of the Trainer's and the Indexer's artifacts."""

CANDIDATE_DIRECTORY = "candidate"  # trained on the train split; the gate evaluates it on the rest
FINAL_DIRECTORY = "final"  # trained on all interactions; this is the model that is pushed
SAVED_MODEL_DIRECTORY = "Format-Serving"  # TFX's name
TENSORBOARD_DIRECTORY = "logs"
