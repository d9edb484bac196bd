site_name: bayesnb
use_directory_urls: false
exclude_docs: "*.py*"
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/fence_examples.py]
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            docstring_section_style: list
            filters: ["!^_"]
nav:
  - index.md
  - tour.md
  - Fitting:
      - choosing.md
      - model.md
      - text.md
      - extending.md
  - Trusting:
      - uncertainty.md
      - calibration.md
      - stacking.md
      - comparing.md
      - when-a-posterior-helps.md
  - Elsewhere:
      - jax.md
      - from-scikit-learn.md
      - command-line.md
      - files.md
      - specs.md
      - model-file.md
      - scale.md
  - Reference:
      - performance.md
      - api.md
      - architecture.md
