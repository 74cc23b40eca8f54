//! Conversions between a type and the message of the same name.

/// Converts structs, each field as the message's field of the same name. The fields of a tuple struct are given names.
///
/// ```text
/// structs! {
///     Listener { name, address };
///     DeleteTopic(id);
///     CatchUp;
/// }
/// ```
#[macro_export]
macro_rules! structs {
    ($($name:ident $(($($item:ident),+))? $({$($field:ident),+ $(,)?})?;)+) => {$(
        impl $crate::Proto<$crate::pb::$name> for $name {
            fn to_proto(&self) -> $crate::pb::$name {
                let Self $(($($item),+))? $({$($field),+})? = self;
                $crate::pb::$name {
                    $($($item: $crate::Proto::to_proto($item),)+)?
                    $($($field: $crate::Proto::to_proto($field),)+)?
                }
            }

            fn from_proto(message: $crate::pb::$name) -> Result<Self, $crate::MalformedProto> {
                let $crate::pb::$name { $($($item,)+)? $($($field,)+)? } = message;
                Ok(Self
                    $(($($crate::Proto::from_proto($item)?),+))?
                    $({$($field: $crate::Proto::from_proto($field)?),+})?)
            }
        }
        $crate::required!($name, $name);
    )+};
}

/// Converts enums with data. The message has a `oneof kind`, and a nested message for each variant, in `$module`.
///
/// ```text
/// oneofs! {
///     DirectoryTask in directory_task { Delete, DeleteIfOlder { epoch }, Adopt { path } }
/// }
/// ```
#[macro_export]
macro_rules! oneofs {
    ($($name:ident in $module:ident {
        $($variant:ident $(($($item:ident),+))? $({$($field:ident),+})?),+ $(,)?
    })+) => {$(
        impl $crate::Proto<$crate::pb::$name> for $name {
            fn to_proto(&self) -> $crate::pb::$name {
                use $crate::pb::$module as nested;
                let kind = match self {
                    $(Self::$variant $(($($item),+))? $({$($field),+})? => nested::Kind::$variant(nested::$variant {
                        $($($item: $crate::Proto::to_proto($item),)+)?
                        $($($field: $crate::Proto::to_proto($field),)+)?
                    }),)+
                };
                $crate::pb::$name { kind: Some(kind) }
            }

            fn from_proto(message: $crate::pb::$name) -> Result<Self, $crate::MalformedProto> {
                use $crate::pb::$module as nested;
                match message.kind {
                    $(Some(nested::Kind::$variant(nested::$variant { $($($item,)+)? $($($field,)+)? })) => Ok(
                        Self::$variant
                            $(($($crate::Proto::from_proto($item)?),+))?
                            $({$($field: $crate::Proto::from_proto($field)?),+})?
                    ),)+
                    None => Err($crate::MalformedProto::unknown(stringify!($name))),
                }
            }
        }
        $crate::required!($name, $name);
    )+};
}

/// Converts enums without data.
#[macro_export]
macro_rules! enums {
    ($($name:ident { $($variant:ident),+ $(,)? })+) => {$(
        impl $crate::Proto<i32> for $name {
            fn to_proto(&self) -> i32 {
                match self {
                    $(Self::$variant => $crate::pb::$name::$variant.into(),)+
                }
            }

            fn from_proto(number: i32) -> Result<Self, $crate::MalformedProto> {
                match $crate::pb::$name::try_from(number) {
                    $(Ok($crate::pb::$name::$variant) => Ok(Self::$variant),)+
                    Ok($crate::pb::$name::Unspecified) => Err($crate::MalformedProto::missing(stringify!($name))),
                    Err(_) => Err($crate::MalformedProto::unknown(stringify!($name))),
                }
            }
        }
    )+};
}

/// Lets a type fill a field that must be set. Protobuf makes every field that holds a message optional.
#[macro_export]
macro_rules! required {
    ($type:ty, $message:ident) => {
        impl $crate::Proto<Option<$crate::pb::$message>> for $type {
            fn to_proto(&self) -> Option<$crate::pb::$message> {
                Some($crate::Proto::<$crate::pb::$message>::to_proto(self))
            }

            fn from_proto(field: Option<$crate::pb::$message>) -> Result<Self, $crate::MalformedProto> {
                let message = field.ok_or_else(|| $crate::MalformedProto::missing(stringify!($message)))?;
                $crate::Proto::<$crate::pb::$message>::from_proto(message)
            }
        }
    };
}
