site_name: jaxopt_book
use_directory_urls: false  # So that the built site opens from disk.
theme:
  font: false
  features: [content.code.copy]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            separate_signature: true
nav:
  - index.md
  - tutorial.md
  - choosing.md
  - Training networks:
      - first-order.md
      - matrix-optimizers.md
      - second-order.md
      - composition.md
  - Fitting and minimizing:
      - fitting.md
      - minimize.md
      - objectives.md
      - diagnostics.md
  - Comparing optimizers:
      - harness.md
      - harness-data.md
      - harness-python.md
  - examples.md
  - troubleshooting.md
  - Coming from elsewhere:
      - book.md
      - conventions.md
      - migrating.md
  - performance.md
  - limits.md
  - architecture.md
  - reference.md
