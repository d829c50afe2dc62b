statement: "On Llama-3.1-8B, averaged over the eight targets of its script, a ridge on all predictors but magnitude has a higher held-out rho than a ridge on magnitude alone."
source: "Duan, arXiv:2606.08365, abstract and Figure 3"
group: paper
studies: [llama-3.1-8b, llama-3.1-8b-128k]
statistic:
  predictors: [
    crowding, max_cosine, decoder_norm, encoder_norm, encoder_decoder_cosine,
    frequency, act_binary_entropy, act_entropy,
    coactive_mean, coactive_entropy, coactive_top20_mass,
    logit_l2, logit_max, logit_entropy, logit_top10_mass, logit_top100_mass,
  ]
  targets: [
    stability, stability_abs, effect, effect_cv,
    collateral, collateral_per_effect, downstream_l2, downstream_l2_per_effect,
  ]
  minus: {predictors: [act_mag, act_std, act_max, act_kurtosis]}
holds: {above: 0}
