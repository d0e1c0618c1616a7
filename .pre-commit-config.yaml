# The checks of scripts/lint, with the versions that pyproject.toml pins.
repos:
  - repo: local
    hooks:
      - id: clang-format
        name: clang-format
        entry: scripts/lint clang-format
        language: script
        types: [c++]
        pass_filenames: false
      - id: python
        name: ruff and mypy
        entry: scripts/lint ruff mypy
        language: script
        types_or: [python, pyi]
        pass_filenames: false
      - id: layers
        name: layers and import cycles
        entry: scripts/lint layers
        language: script
        types_or: [c++, python]
        pass_filenames: false
      - id: clang-tidy
        name: clang-tidy
        entry: scripts/lint clang-tidy
        language: script
        types: [c++]
        pass_filenames: false
        stages: [pre-push]
