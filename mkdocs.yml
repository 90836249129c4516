site_name: hedgerow
site_description: Online decisions with a regret guarantee that holds on any data
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            filters: ["!^_", "!^(copies|design|hold_scale)$"] # those three serve simulate and audit
            heading_level: 3
            docstring_options: { warn_unknown_params: false }
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Which learner to use: index.md
  - Guides:
      - Combining forecasts from a file: command.md
      - Combining forecasts in Python: combine.md
      - The daily run: daily.md
      - Layouts, roles and schedules: tables.md
      - Scores and the report: scores.md
      - Experts: experts.md
      - Bandits: bandits.md
      - Bandits with features: contextual.md
      - Routing live traffic: routing.md
      - Evaluating a log: evaluate.md
      - Optimisation: optimisation.md
      - Simulation: simulation.md
      - Stability: stability.md
      - Other libraries: integrations.md
  - Look-up:
      - How the default combines: default.md
      - Certificates: certificates.md
      - The papers: papers.md
      - Benchmarks: benchmarks.md
      - Reference: reference.md
      - The code: internals.md
