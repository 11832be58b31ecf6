# KBLab's two phases, for some hours of audio and one GPU. train_kblab.yaml has their own settings.
# Our clips are single cues, on which one wrong word sinks BLEU, so these filters count characters.
quality:
  models: [openai/whisper-large-v3-turbo]
phases:
  light:
    filter:
      min: {language: 0.005}
      max: {cer: 0.6, head_cer: 0.7, tail_cer: 0.7}
  strict:
    filter:
      min: {language: 0.005}
      max: {cer: 0.2, head_cer: 0.2, tail_cer: 0.2}
    lr: 5e-5
    epochs: 1
