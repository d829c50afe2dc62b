statement: "Averaged over the paper's eight targets, a ridge on all predictors but magnitude has a higher held-out rho than a ridge on frequency alone."
source: "Duan, arXiv:2606.08365, abstract and Figure 3"
group: paper
statistic:
  predictors: [
    crowding, max_cosine, decoder_norm, encoder_norm, encoder_decoder_cosine,
    crowding,  # The paper has the sum of the cosines too, which standardises to their mean.
    frequency, token_frequency, token_binary_entropy, token_entropy, token_kurtosis,
    token_coactive_mean, token_coactive_entropy,
    logit_l2, logit_max, logit_entropy, logit_effective_vocab,
    logit_top10_mass, logit_top50_mass, logit_top100_mass, logit_top500_mass,
  ]
  targets: [
    stability, stability_abs, pairwise_cosine, pairwise_cosine_abs, effect_cv,
    downstream_l2, downstream_effective_count, collateral,
  ]
  minus: {predictors: [frequency, token_frequency]}
holds: {above: 0}
