statement: "With the effect and the feature's activation regressed out of four measures of stability, a ridge on all predictors but magnitude has a mean held-out rho above 0.1."
source: "Duan, arXiv:2606.08365, abstract"
group: paper
studies: [gpt2-small, gpt2-mini, pythia-70m]
statistic:
  predictors: [
    crowding, max_cosine, decoder_norm, encoder_norm, encoder_decoder_cosine,
    crowding,  # The paper has the sum of the cosines too, which standardises to their mean.
    frequency, token_frequency, token_binary_entropy, token_entropy, token_kurtosis,
    token_coactive_mean, token_coactive_entropy,
    logit_l2, logit_max, logit_entropy, logit_effective_vocab,
    logit_top10_mass, logit_top50_mass, logit_top100_mass, logit_top500_mass,
  ]
  targets: [stability, stability_abs, pairwise_cosine, pairwise_cosine_abs]
  regressed_out: [effect, effect_cv, alpha, act_context_mean, act_max]
holds: {above: 0.1}
