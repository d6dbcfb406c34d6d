from ml_collections import ConfigDict


def is_short(example, text):
    return 1 - len(text) / 100


def get_config():
    keys = {"train": "rl_policy", "model": "arithmetic_llada", "task": "arithmetic"}
    keys |= {"steps": 4, "save_every": 2, "log_every": 2, "batch_size": 2, "prompts": 12}
    keys |= {"validation": 1, "seats": 4, "policy": {"width": 4, "prior": 0.5}, "rl": {"group": 4}}
    return ConfigDict(keys | {"grader": is_short, "optimizer": {"learning_rate": 0.001}})
