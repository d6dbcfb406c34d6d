from ml_collections import ConfigDict


def get_config():
    keys = {"train": "contraction", "model": "arithmetic_llada", "task": "arithmetic"}
    keys |= {"steps": 4, "save_every": 2, "log_every": 2, "batch_size": 4, "prompts": 12}
    keys |= {"validation": 1, "seats": 4, "policy": {"width": 4}}
    teacher = {"states_per_prompt": 2}
    return ConfigDict(keys | {"teacher": teacher, "optimizer": {"learning_rate": 0.01}})
