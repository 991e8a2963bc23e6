# The site's configuration, which Zensical reads under this name.
site_name: jaxrl_masked
site_description: Reinforcement learning in JAX with action masks and memory
use_directory_urls: false # so that the built site also opens from the disk
watch: [jaxrl_masked, CHANGELOG.md, CONTRIBUTING.md]

theme:
  font: false # which would be fetched from another host
  features: [content.code.copy, navigation.footer, navigation.tabs]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true}
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            # One line may describe several arguments, and a shape stands in for a type.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}

nav:
  - Home: index.md
  - Tutorials:
      - A card game: tutorials/card-game.md
      - A scheduler: tutorials/scheduler.md
      - From logs to ONNX: tutorials/logs-to-onnx.md
  - Guides:
      - guides/own-environment.md
      - guides/not-learning.md
      - guides/evaluation.md
      - guides/policies.md
      - guides/memory.md
      - guides/actions.md
      - guides/rows.md
      - guides/games.md
      - guides/imitation.md
      - guides/risk.md
      - guides/runs.md
      - guides/sweeps.md
      - guides/faster.md
      - guides/custom.md
      - guides/moving.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - Python:
          - reference/api.md
          - reference/api-job-shop.md
          - reference/api-pure.md
      - Problems:
          - reference/environments.md
          - reference/actions.md
          - reference/observations.md
          - reference/games.md
          - reference/job-shop.md
      - Learning:
          - reference/defaults.md
          - reference/networks.md
          - reference/ppo.md
          - reference/c51.md
          - reference/imitation.md
      - Runs:
          - reference/runs.md
          - reference/evaluation.md
          - reference/policies.md
          - reference/sweeps.md
          - reference/scale.md
          - reference/formats.md
  - Results: results.md
  - Speed: speed.md
  - Project:
      - Changelog: changelog.md
      - Contributing: contributing.md
      - architecture.md
