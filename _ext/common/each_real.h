/* Read the header KM_TEMPLATE twice, with `real` as float and then as double.
 *
 * In it, TYPED(name) is name_float or name_double, and MATH(sqrt) is sqrtf or sqrt.
 */
#define TYPED(name) KM_JOIN(name##_, real)

#define real float
#define KM_DOUBLE 0
#define MATH(name) name##f
#include KM_TEMPLATE
#undef real
#undef KM_DOUBLE
#undef MATH

#define real double
#define KM_DOUBLE 1
#define MATH(name) name
#include KM_TEMPLATE
#undef real
#undef KM_DOUBLE
#undef MATH

#undef KM_TEMPLATE
