/* What a pairwise kernel is to compute. */
#ifndef KM_PAIR_RULE_H
#define KM_PAIR_RULE_H

/* In the order of kernmend._similarity.metrics.Code. For rbf the kernels give the exponent. */
enum { KM_COSINE, KM_JACCARD, KM_INNER, KM_PEARSON, KM_RBF };

typedef struct {
    int metric;
    double n_features;
    double min_overlap;
    double root_gamma;
    double tiny;         /* sums of squares below this may have lost digits to underflow */
    double cancellation; /* a difference below this share of its terms has lost too many digits */
} km_rule;

#endif
