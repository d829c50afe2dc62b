statement: "On held-out features, a ridge on all predictors has a higher rho with collateral than a ridge on magnitude alone."
source: "Duan, arXiv:2606.08365"
group: paper
statistic:
  predictors: [
    crowding, max_cosine, decoder_norm, encoder_norm, encoder_decoder_cosine,
    frequency, act_mag, act_std, act_max, act_kurtosis, act_entropy,
    coactive_mean, coactive_entropy,
    logit_l2, logit_max, logit_entropy, logit_top10_mass,
  ]
  y: collateral
  minus: {predictors: [act_mag]}
holds: {above: 0}
