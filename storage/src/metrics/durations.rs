//! Percentiles that are times which were really measured.
//!
//! Prometheus's buckets are wide, so that it reads one query of 1.2 s as one of up to 2.5 s.

use std::time::Duration;

/// The times in one bucket differ by 9% at most.
const BUCKETS_PER_DOUBLING: f64 = 8.0;

/// A sparse histogram that knows the longest time in each bucket.
#[derive(Clone, Debug, Default)]
pub struct Durations(Vec<Bucket>);

#[derive(Clone, Copy, Debug)]
struct Bucket {
    number: u16,
    count: u32,
    longest_us: u64,
}

impl Durations {
    /// Counts one more time.
    pub fn observe(&mut self, time: Duration) {
        let longest_us = time.as_micros() as u64;
        self.add_bucket(Bucket {
            number: ((longest_us as f64).log2() * BUCKETS_PER_DOUBLING) as u16,
            count: 1,
            longest_us,
        });
    }

    /// Counts all times of `other`.
    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|bucket| self.add_bucket(*bucket));
    }

    fn add_bucket(&mut self, more: Bucket) {
        match (self.0).binary_search_by_key(&more.number, |bucket| bucket.number) {
            Ok(place) => {
                let bucket = &mut self.0[place];
                bucket.count = bucket.count.saturating_add(more.count);
                bucket.longest_us = bucket.longest_us.max(more.longest_us);
            }
            Err(place) => self.0.insert(place, more),
        }
    }

    /// How many times there are.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|bucket| u64::from(bucket.count)).sum()
    }

    /// A time that this share of all did not exceed. For 1 it is exactly the longest.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let (rank, mut seen) = (share * self.count() as f64, 0.0);
        let reached = self.0.iter().find(|bucket| {
            seen += f64::from(bucket.count);
            seen >= rank
        });
        reached.map(|bucket| Duration::from_micros(bucket.longest_us))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeds;

    #[test]
    fn a_quantile_is_a_measured_time_just_above_the_exact_one() {
        assert_eq!(Durations::default().quantile(0.5), None);
        for seed in seeds(0..50) {
            let mut random = fastrand::Rng::with_seed(seed);
            let times = (0..random.usize(1..400)).map(|_| random.u64(..) >> random.u32(34..64));
            let mut times: Vec<_> = times.map(|us| Duration::from_micros(us + 1)).collect();
            let mut all = Durations::default();
            for chunk in times.chunks(30) {
                let mut part = Durations::default();
                chunk.iter().for_each(|time| part.observe(*time));
                all.add(&part);
            }
            times.sort();
            assert_eq!(all.quantile(1.0), times.last().copied());
            for share in [0.5, 0.99] {
                let exact = times[(share * times.len() as f64).ceil() as usize - 1];
                let found = all.quantile(share).unwrap();
                assert!(times.contains(&found), "seed {seed}");
                assert!(
                    (exact..=exact.mul_f64(1.091)).contains(&found),
                    "seed {seed}"
                );
            }
        }
    }
}
