repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import layers
        entry: make lint
        language: system
        pass_filenames: false
