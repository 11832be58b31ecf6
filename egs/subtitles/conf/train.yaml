quality:
  models: [openai/whisper-large-v3-turbo]
phases:
  light:
    filter: {max: {cer: 0.5}}
  strict:
    filter: {max: {cer: 0.3}}
    epochs: 1
