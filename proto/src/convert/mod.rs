//! One module for each part of the model.

pub(crate) mod agent;
pub(crate) mod files;
mod first_routers;
mod outline;
mod program;
pub(crate) mod route;
mod status;
#[cfg(test)]
mod tests;
mod work;

/// Both directions between a message and the model's type, side by side so that they stay in step.
macro_rules! convert {
    ($model:ty, $wire:ty, |$value:pat_param| $out:expr, |$message:pat_param| $back:expr $(,)?) => {
        impl From<$model> for $wire {
            fn from($value: $model) -> Self {
                $out
            }
        }

        impl TryFrom<$wire> for $model {
            type Error = $crate::Invalid;

            fn try_from($message: $wire) -> Result<Self, Self::Error> {
                Ok($back)
            }
        }
    };
}
use convert;
