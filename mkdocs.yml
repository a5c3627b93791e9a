site_name: dimtensor
site_description: A NumPy-like tensor library in which a shape bug is a type error
site_dir: build/site
strict: true
use_directory_urls: false # so that the pages open from the disk
exclude_docs: |
  _site/*
  !_site/style.css

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [_site/style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/_site/pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/_site/signatures.py]
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            line_length: 88
            members_order: source
            merge_init_into_class: true
            overloads_only: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_overloads: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Check my code:
      - Finding shape bugs: analysis.md
      - The command: command.md
      - In the editor: editors.md
      - In a notebook: notebooks.md
      - The mypy plugin: plugin.md
      - jaxtyping's annotations: jaxtyping.md
      - Checking at run time: checking.md
      - Assumptions and gaps: assumptions.md
  - Build a model:
      - Tutorial: tutorial.md
      - Coming from PyTorch: pytorch.md
      - Dims: dims.md
      - Layers: layers.md
      - Attention: attention.md
      - Training: training.md
      - Checkpoints: checkpoints.md
      - Pretrained models: models.md
      - Generating tokens: generation.md
      - Text in, result out: text.md
      - LoRA: lora.md
  - Look something up:
      - Arrays, coming from NumPy: arrays.md
      - Making and indexing: indexing.md
      - Random numbers: random.md
      - Summaries and compile: graphs.md
      - Other libraries and devices: devices.md
      - Performance: performance.md
      - Native kernels: kernels.md
      - Limits: limits.md
      - Architecture: architecture.md
      - Extending and testing: contributing.md
  - API reference: # made by _site/pages.py
      - dimtensor: api/dimtensor.md
      - nn: api/nn.md
      - nn.init: api/nn.init.md
      - optim: api/optim.md
      - models: api/models.md
      - text: api/text.md
      - linalg: api/linalg.md
      - fft: api/fft.md
      - random: api/random.md
      - testing: api/testing.md
