# After ESPnet-EZ's tutorial. Its rate of 0.002 is left out: a warm-up of 15,000 steps keeps the
# tutorial far below that rate, and here the warm-up is a share of the run.
epochs: 70 # at most: training stops once validation no longer gains
schedule: inverse_sqrt
warmup_share: 0.02
weight_decay: 1e-6
keep_best: 10
augment:
  speeds: [1.0]
  time_warp_seconds: 0.05
  band_masks: 2
  band_mask_share: 0.34 # 27 of 80 bins
  time_masks_per_second: 1 # on a clip of 5 s, five masks of up to 5% each
  time_mask_seconds: 0.25
