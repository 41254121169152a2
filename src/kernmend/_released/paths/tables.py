import kernmend._released  # noqa: F401
