site_name: hedgerow
site_description: Combine forecasts and route traffic, learning as the outcomes arrive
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
  - Start here: index.md
  - Tutorials:
      - Combine a panel and run it daily: tutorials/panel.md
      - Make a hub's ensemble: tutorials/hub.md
      - Route traffic and decide when to stop: tutorials/traffic.md
      - Test a new potential: tutorials/potential.md
  - Combining forecasts:
      - The command and its files: command.md
      - In Python: combine.md
      - Layouts, roles and schedules: tables.md
      - The daily run: daily.md
      - Scores and the report: scores.md
      - How the default combines: default.md
  - Routing traffic:
      - Bandits: bandits.md
      - Bandits with features: contextual.md
      - The store and the service: routing.md
      - Evaluating a log: evaluate.md
  - Research:
      - Experts and potentials: experts.md
      - Optimisation: optimisation.md
      - Simulation: simulation.md
      - Stability: stability.md
      - The papers: papers.md
      - The papers, part by part: sources.md
      - Proofs: proofs.md
  - Look-up:
      - Certificates: certificates.md
      - Other libraries: integrations.md
      - Benchmarks: benchmarks.md
      - Reference: reference.md
      - The code: internals.md
