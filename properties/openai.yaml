# An overlay for any preset, as in --config_files=demo,openai. It makes paid calls with the key in
# OPENAI_API_KEY: see their cost first with `multitap prepare --dry_run=true`.
model: MultiTAP
persona:
  writer: openai
  # The paper's model is --persona.model=gpt-4o, which shuts down on 2027-01-14.
  model: gpt-6-luna
encoder:
  # Its default model is the paper's text-embedding-3-large, 3,072 wide for personas, 512 for items.
  provider: openai
